//! Finds what in an index's mapping, settings and pipelines would corrupt a base.

use deltaline_apply::sink::SinkError;
use elasticsearch::http::Method;
use elasticsearch::ingest::IngestGetPipelineParts;
use serde_json::Value;

use super::ElasticsearchSink;
use super::index::Description;
use super::source::{OWN, own_mapping};

/// What says where a document goes and what it replaces.
const PROTECTED: [&str; 8] =
    [OWN, "_id", "_index", "_routing", "_version", "_version_type", "_if_seq_no", "_if_primary_term"];

/// Fields of these types may be dropped from the stored `_source`, or rebuilt from the index at a lower precision.
const REBUILT_TYPES: [&str; 5] = ["dense_vector", "sparse_vector", "rank_vectors", "semantic_text", "knn_vector"];

fn refuse(index: &str, problem: &str) -> SinkError {
    SinkError::Fatal(format!(
        "the index {index:?} {problem}. Deltaline applies each change to the stored _source, so that would corrupt \
         documents. Remove it from the index and from any template that matches; if the index cannot be changed, delete it"
    ))
}

impl Description {
    fn setting(&self, name: &str) -> Option<String> {
        self.settings[name].as_str().map(str::to_ascii_lowercase)
    }

    pub(super) fn pipeline(&self, setting: &str) -> Option<&str> {
        self.settings[setting].as_str().filter(|&name| name != "_none")
    }

    /// Refuses an index that does not store and find documents as they were given.
    pub(super) fn check(&self, index: &str) -> Result<(), SinkError> {
        let source = &self.mappings["_source"];
        let lists = |name: &str| source[name].as_array().is_some_and(|fields| !fields.is_empty());
        let is_other = |value: Option<String>, fine: &[&str]| value.is_some_and(|value| !fine.contains(&&*value));
        let problem = if source["enabled"] == false {
            "has _source disabled"
        } else if lists("excludes") || lists("includes") {
            "has _source.excludes or _source.includes"
        } else if is_other(source["mode"].as_str().map(String::from), &["stored"])
            || is_other(self.setting("index.mapping.source.mode"), &["stored"])
            || is_other(self.setting("index.derived_source.enabled"), &["false"])
        {
            "has a synthetic or derived _source"
        } else if is_other(self.setting("index.mode"), &["standard", "lookup"]) {
            "has an index.mode for logs or time series"
        } else if self.mappings["_routing"]["required"] == true {
            "requires a _routing"
        } else if self.mappings["enabled"] == false {
            "has its mapping disabled"
        } else if self.pipeline("index.final_pipeline").is_some() {
            "has an index.final_pipeline, which would also run on bookkeeping, unlike an index.default_pipeline"
        } else {
            return Ok(());
        };
        Err(refuse(index, problem))
    }

    /// Whether the sink's own fields are mapped as it needs them.
    pub(super) fn maps_own_fields(&self) -> bool {
        let (wanted, found) = (own_mapping(), &self.mappings["properties"][OWN]["properties"]);
        wanted["properties"].as_object().into_iter().flatten().all(|(name, field)| found[name]["type"] == field["type"])
    }

    pub(super) fn syncs_late(&self) -> bool {
        self.setting("index.translog.durability").as_deref() == Some("async")
    }

    pub(super) fn rebuilds_fields(&self) -> bool {
        any_member(&self.mappings, &mut |name, value| name == "type" && REBUILT_TYPES.iter().any(|kind| value == kind))
    }
}

impl ElasticsearchSink {
    /// Refuses a pipeline that can be seen to move a document or to touch its bookkeeping, itself or through another.
    pub(super) async fn check_pipeline(&self, index: &str, first: &str) -> Result<(), SinkError> {
        let (mut names, mut checked) = (vec![first.to_owned()], 0);
        while let Some(name) = names.get(checked).cloned() {
            let reply = self.client.request(Method::Get, IngestGetPipelineParts::Id(&name).url()).send().await?;
            if reply.status == 404 && checked == 0 {
                return Err(SinkError::Fatal(format!(
                    "the index {index:?} has the default pipeline {name:?}, which does not exist; create it"
                )));
            }
            checked += 1;
            // The name of an inner pipeline can be a template.
            if reply.status == 404 {
                continue;
            }
            let pipeline = reply.read_openly(&format!("read the ingest pipeline {name:?}"))?;
            let is_harmful = any_member(&pipeline[&name], &mut |member, value| {
                let inner =
                    value["name"].as_str().filter(|inner| member == "pipeline" && !names.iter().any(|it| it == inner));
                names.extend(inner.map(String::from));
                is_harmful(member, value)
            });
            if is_harmful {
                let problem = format!("has the pipeline {name:?}, which can change _id, _index, _routing or {OWN}");
                return Err(refuse(index, &problem));
            }
        }
        Ok(())
    }
}

/// Judges a member of a pipeline's definition, in case it is a processor.
fn is_harmful(processor: &str, options: &Value) -> bool {
    let listed = |option: &str| {
        let values = options[option].as_array().map_or(std::slice::from_ref(&options[option]), Vec::as_slice);
        values.iter().filter_map(Value::as_str)
    };
    let protects = |option| listed(option).any(|field| PROTECTED.contains(&field.split('.').next().unwrap_or(field)));
    let spares_own = |option| options[option].is_null() || listed(option).any(|field| field == OWN);
    match processor {
        _ if !options.is_object() => false,
        "reroute" | "date_index_name" => true,
        "remove" => protects("field") || !spares_own("keep") || !spares_own("exclude_field"),
        "rename" => protects("field") || protects("target_field"),
        "script" => listed("source").any(|script| {
            let uses = |field| [format!("ctx.{field}"), format!("ctx['{field}']"), format!("ctx[\"{field}\"]")];
            PROTECTED.iter().flat_map(uses).any(|access| script.contains(&access))
        }),
        _ if options["target_field"].is_null() => protects("field"),
        _ => protects("target_field"),
    }
}

/// Whether any member of any object within the value passes the test.
fn any_member(value: &Value, test: &mut impl FnMut(&str, &Value) -> bool) -> bool {
    match value {
        Value::Object(members) => members.iter().any(|(name, value)| test(name, value) || any_member(value, test)),
        Value::Array(items) => items.iter().any(|item| any_member(item, test)),
        _ => false,
    }
}
