//! What handlers are told of our envelopes.

use std::collections::BTreeSet;

use bson::doc;
use serde_json::json;

use super::journal::{Journal, Scribe, UNKNOWN, run};
use crate::rig::{Result, Script};

#[tokio::test]
async fn deltas_give_whole_documents_across_restarts() -> Result<()> {
    let (journal, mut script) = (Journal::new().await?, Script::new());
    let mut messages = vec![script.read(doc! { "_id": 1, "a": { "b": 1 }, "c": 1 }), script.set(1, doc! { "a.b": 2 })];
    script.in_transaction = true;
    messages.push(script.update(1, doc! { "updatedFields": {}, "removedFields": ["c"] }));
    messages.extend([script.replace(doc! { "_id": 1 }), script.delete(1)]);
    for chunk in messages.chunks(2) {
        journal.apply(chunk.to_vec()).await?;
    }

    let states = [1, 2].map(|b| json!({ "_id": 1, "a": { "b": b }, "c": 1 }));
    let (shorter, bare) = (json!({ "_id": 1, "a": { "b": 2 } }), json!({ "_id": 1 }));
    let expected = json!([
        ["Read", UNKNOWN, states[0]],
        ["Update", states[0], states[1]],
        ["Update", states[1], shorter],
        ["Update", shorter, bare],
        ["Delete", bare, null],
    ]);
    assert_eq!(journal.pick(&["op", "before", "after"]).await?, expected);
    let positions: Vec<_> = messages.iter().map(|message| [message.header.position.to_string()]).collect();
    assert_eq!(journal.pick(&["position"]).await?, json!(positions));
    assert_eq!(journal.calls().await?.iter().map(|call| call["key"].as_str()).collect::<BTreeSet<_>>().len(), 5);
    Ok(())
}

#[tokio::test]
async fn without_a_base_an_image_is_unknown_or_an_error() -> Result<()> {
    let mut script = Script::new();
    let messages = [
        script.set(1, doc! { "n": 1 }),
        script.replace(doc! { "_id": 1, "n": 2 }),
        script.set(1, doc! { "n": 3 }),
        script.delete(2),
    ];
    let known = json!([{ "_id": 1, "n": 2 }, { "_id": 1, "n": 3 }]);

    let lenient = Journal::new().await?;
    lenient.apply(messages.clone()).await?;
    let expected = json!([[UNKNOWN, UNKNOWN], [UNKNOWN, known[0]], known, [UNKNOWN, null]]);
    assert_eq!(lenient.pick(&["before", "after"]).await?, expected);

    let strict = Journal::new().await?;
    run(strict.handlers(Scribe::faithful()).await?.require_before(), messages).await?;
    assert_eq!(strict.pick(&["before", "after"]).await?, json!([known]));
    let reasons = strict.reasons().await?;
    assert!(reasons.len() == 3 && reasons.iter().all(|reason| reason.contains("require_before")), "{reasons:?}");
    Ok(())
}

#[tokio::test]
async fn a_new_snapshot_reports_only_what_has_changed() -> Result<()> {
    let (journal, mut script) = (Journal::new().await?, Script::new());
    // Postgres gives this one back with its fields in another order, and its number in another form.
    let unchanged = doc! { "_id": 1, "large": [1e18], "n": 0 };
    let mut first: Vec<_> = (2..=3).map(|id| script.read(doc! { "_id": id, "n": 0 })).collect();
    first.push(script.read(unchanged.clone()));
    first.extend(script.markers());
    journal.apply(first).await?;
    journal.0.execute("DELETE FROM calls").await?;

    script.start_over();
    let mut second = vec![script.read(unchanged), script.read(doc! { "_id": 2, "n": 5 })];
    second.extend(script.markers());
    journal.apply(second.iter().chain(&second).cloned()).await?;

    // What happened while history was lost is not known, so no `before` is.
    let expected = json!([
        ["Read", UNKNOWN, [{ "_id": 2, "n": 0 }, { "_id": 2, "n": 5 }]],
        ["Delete", UNKNOWN, [{ "_id": 3, "n": 0 }, null]],
    ]);
    assert_eq!(journal.pick(&["op", "before", "bases"]).await?, expected);
    Ok(())
}

#[tokio::test]
async fn each_swept_document_that_fails_has_a_dead_letter_that_names_it() -> Result<()> {
    let (journal, mut script) = (Journal::new().await?, Script::new());
    journal.apply([script.insert(doc! { "_id": 1 }), script.insert(doc! { "_id": 2 })]).await?;
    script.start_over();
    run(journal.handlers(Scribe::faithful()).await?.require_before(), script.markers()).await?;
    assert_eq!(journal.0.texts("SELECT message_key FROM _deltaline_dead_letters ORDER BY 1").await?, ["1", "2"]);
    Ok(())
}
