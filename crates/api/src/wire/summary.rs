//! The summaries that searches give.

use fermata_core::json::{Map, Value, json};
use fermata_core::search::{Item, Scalar, Subject};
use fermata_time::Moment;

pub(crate) fn summary(subject: Subject, item: Item<'_>, includes_payloads: bool) -> Value {
    if subject == Subject::Firings {
        return item.run.output().value().clone();
    }
    let mut summary = Map::new();
    for field in subject.fields().iter().filter(|field| includes_payloads || !field.reads_payloads()) {
        let value = match (field.read(item), field.name) {
            (Scalar::Number(ms), _) if field.is_time() => json!(Moment::from_epoch_ms(ms).to_string()),
            (Scalar::Number(number), _) => json!(number),
            (Scalar::Text(text), _) => json!(text),
            // Conductor shows these even when they have no value.
            (Scalar::Null, _) if field.is_time() && subject == Subject::Tasks => {
                json!(Moment::EPOCH.to_string())
            }
            (Scalar::Null, "executionTime" | "queueWaitTime") => json!(0),
            (Scalar::Null, "parentWorkflowId" | "failedReferenceTaskNames") => json!(""),
            (Scalar::Null, _) => continue,
        };
        summary.insert(field.name.to_owned(), value);
    }
    if subject == Subject::Runs {
        let names: std::collections::BTreeSet<_> = item.run.failures().iter().map(|(_, name)| name).collect();
        summary.insert("failedTaskNames".to_owned(), json!(names));
        summary.insert(
            "taskToDomain".to_owned(),
            json!(item.run.origin.task_to_domain.clone().unwrap_or_default()),
        );
    }
    summary.into()
}
