//! `deltaline setup`

use std::collections::BTreeSet;

use anyhow::bail;
use deltaline_apply::input::pubsub::create_subscription;
use deltaline_envelope::Endpoint;
use deltaline_producer::output::pubsub::create_topic;

use crate::arguments::Setup;

pub async fn setup(Setup { output, input, collection }: Setup) -> anyhow::Result<()> {
    let mut pairs = BTreeSet::new();
    for subscription in input {
        if output.is_template() && !subscription.is_template() {
            bail!("a subscription belongs to one topic, so {subscription} needs the placeholders that {output} has");
        } else if subscription.is_template() && collection.is_empty() {
            bail!("{subscription} has a placeholder; name the collections with --collection");
        } else if collection.is_empty() {
            pairs.insert((output.clone(), subscription.clone()));
        }
        for namespace in &collection {
            pairs.insert((output.for_collection(namespace)?, subscription.for_collection(namespace)?));
        }
    }
    let (endpoint, verb) = (Endpoint::from_env(), |created| if created { "created" } else { "found" });
    for topic in pairs.iter().map(|(topic, _)| topic).collect::<BTreeSet<_>>() {
        println!("{} the topic {topic}", verb(create_topic(&endpoint, topic).await?));
    }
    for (topic, subscription) in &pairs {
        println!(
            "{} the ordered subscription {subscription}",
            verb(create_subscription(&endpoint, subscription, topic).await?)
        );
    }
    Ok(())
}
