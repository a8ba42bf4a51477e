//! Checks and tidies a definition's own fields, and puts its plan together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fermata_time::MAX_DURATION;

use super::advice::{self};
use super::compiler::{Compiler, TOP};
use super::{Checks, Library, Plan, RunLimit};
use crate::expression::Syntax;
use crate::json::{self, Map, Value, json};
use crate::tasks::{self};
use crate::topic::Wanted;
use crate::{Fields, Json, Location, Violations};

pub(super) fn compile(
    mut definition: Value,
    library: Library<'_>,
    checks: Option<&Checks<'_>>,
    violations: &Violations,
) -> Plan {
    let mut nothing = Map::new();
    let ignored = Violations::default();
    let mut fields = Fields::of(&mut definition, Location::default(), violations).unwrap_or(Fields {
        map: &mut nothing,
        location: Location::default(),
        violations: &ignored,
    });
    let name = fields.name("name").unwrap_or_else(|| {
        fields.refuse("name", "WorkflowDef name cannot be null or empty");
        String::new()
    });
    let version = fields.fill("version", 1).count("version").unwrap_or(1);
    let mut compiler = Compiler::new(name.clone(), library, checks, violations);

    let location = fields.location.join("tasks");
    match fields.fill("tasks", json!([])).list("tasks") {
        Some(tasks) if tasks.is_empty() => fields.refuse("tasks", "WorkflowTask list cannot be empty"),
        Some(tasks) => _ = compiler.list(tasks, &location, TOP),
        None => {}
    }
    let location = fields.location.join("outputParameters");
    let output =
        fields.fill("outputParameters", json!({})).object("outputParameters").filter(|map| !map.is_empty());
    let output = output.map(|output| compiler.template(output, &location, &|_| Syntax::Plain, None));
    compiler.check_mentions();

    let input_template = fields.fill("inputTemplate", json!({})).payload("inputTemplate");
    let variables = fields.fill("variables", json!({})).payload("variables");
    let timeout = read_timeout(&mut fields);
    let failure_workflow = fields.text("failureWorkflow").map(|name| {
        compiler.fields_template(json!({ "name": name, "version": fields.count("failureWorkflowVersion") }))
    });
    let run_limit = fields.nested("rateLimitConfig").and_then(|mut config| {
        let key = compiler.fields_template(json!({ "key": config.text("rateLimitKey").unwrap_or_default() }));
        let rejects = config.choice("policy", &[("QUEUE", false), ("REJECT", true)]).unwrap_or(false);
        Some(RunLimit {
            key,
            rejects,
            most_open: config.count("concurrentExecLimit").filter(|most| *most > 0)?,
        })
    });
    let cancel_on = read_cancel_on(&mut fields);
    let cancelling: Vec<_> =
        cancel_on.iter().flat_map(|written| Wanted::typed(&written["cancelOn"])).collect();
    let cancel_on = cancel_on.map(|written| compiler.fields_template(written));
    let awaited = compiler.nodes.iter().flatten().flat_map(|node| Wanted::typed(node.kind.awaited_events()));
    let awaited_events: BTreeSet<_> = awaited
        .map(|(name, look_back)| (name.unwrap_or_default(), look_back.unwrap_or(MAX_DURATION)))
        .collect();
    let awaited_names = awaited_events.iter().map(|(name, _)| name.clone()).filter(|name| !name.is_empty());
    let event_names = cancelling.into_iter().filter_map(|(name, _)| name).chain(awaited_names).collect();
    tidy_the_rest(&mut fields);
    let masked_fields = fields.texts("maskedFields");

    let mut plan = Plan {
        name,
        version,
        definition: Json::unlimited(fields.map),
        hash: Default::default(),
        task_defs: Json::unlimited(&compiler.used_task_defs),
        is_errand: compiler.nodes.iter().flatten().any(|node| tasks::is_internal(&node.declared_type)),
        nodes: compiler.nodes.into_iter().flatten().map(Arc::new).collect(),
        by_reference: compiler.by_reference,
        input_template,
        variables,
        output,
        timeout,
        failure_workflow,
        run_limit,
        cancel_on,
        event_names,
        awaited_events: awaited_events.into_iter().collect(),
        awaited_entries: Vec::new(),
        may_listen: false,
        masked_fields,
        sends_messages: false,
        is_restartable: fields.flag("restartable"),
        warnings: compiler.warnings,
    };
    plan.warnings
        .extend(advice::on_timeout(fields.map).into_iter().chain(advice::on_mentions(&plan, compiler.read)));
    plan.warnings.extend(advice::check_joined_references(&plan, compiler.joined_references));
    plan.awaited_entries = plan.compile_awaited_entries();
    plan.may_listen = !plan.awaited_events.is_empty() || plan.cancel_on.is_some() || plan.has_made_up_tasks();
    plan.sends_messages = plan.has_sub_workflows()
        || plan.nodes().any(|node| ["EVENT", "START_WORKFLOW", "DYNAMIC"].contains(&&*node.declared_type));
    plan.hash = crate::short_hash(plan.snapshot().as_bytes());
    plan
}

fn read_timeout(fields: &mut Fields<'_>) -> Option<Duration> {
    let seconds = fields.fill("timeoutSeconds", 0).whole("timeoutSeconds", 0..=i64::MAX);
    let policies = [("TIME_OUT_WF", true), ("ALERT_ONLY", false)];
    let ends_run = fields.fill("timeoutPolicy", "ALERT_ONLY").choice("timeoutPolicy", &policies)?;
    seconds.filter(|seconds| ends_run && *seconds > 0).map(|seconds| Duration::from_secs(seconds as u64))
}

/// The fields that are only carried.
fn tidy_the_rest(fields: &mut Fields<'_>) {
    fields.fill("schemaVersion", 2).whole("schemaVersion", 2..=2);
    fields.texts("inputParameters");
    fields.fill("metadata", json!({})).object("metadata");
    for (key, default) in
        [("restartable", true), ("enforceSchema", true), ("workflowStatusListenerEnabled", false)]
    {
        fields.fill(key, default).flag(key);
    }
    for key in ["createTime", "updateTime"] {
        fields.fill(key, 0).whole(key, 0..=i64::MAX);
    }
}

fn read_cancel_on(fields: &mut Fields<'_>) -> Option<Value> {
    let written =
        fields.get("cancelOn").filter(|value| !json::is_blank(value) && **value != json!([]))?.clone();
    match Wanted::read_all("cancelOn", &written, &written) {
        Ok(_)
            if Wanted::typed(&written)
                .iter()
                .any(|(_, look_back)| look_back.is_some_and(|it| !it.is_zero())) =>
        {
            fields.refuse("cancelOn", "only an event that comes after a run can cancel it; remove `lookBack`")
        }
        Ok(_) => {}
        Err(cause) => fields.refuse("cancelOn", cause),
    }
    Some(json!({ "cancelOn": written }))
}
