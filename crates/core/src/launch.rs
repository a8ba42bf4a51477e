//! A request to start a run, whether from a client, a task, an event handler or a schedule.

use std::collections::{BTreeMap, BTreeSet};

use fermata_time::Zone;

use crate::json::{self, Value};
use crate::{Error, Fields, Json, Origin, Purpose, Run, limits, unsupported};

/// A StartWorkflowRequest.
#[derive(Debug, Clone, Default)]
pub struct Launch {
    pub name: Option<String>,
    pub version: Option<u32>,
    /// Used for this run alone, instead of a saved one.
    pub definition: Option<Value>,
    pub start: Start,
}

#[derive(Debug, Clone, Default)]
pub struct Start {
    pub input: Json,
    /// The workspace's if absent.
    pub zone: Option<Zone>,
    /// All but its time and its zone.
    pub origin: Origin,
    pub on_repeat: OnRepeat,
}

/// What a start does if a run of that workflow already has its idempotency key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnRepeat {
    #[default]
    Fail,
    ReturnExisting,
    FailIfOpen,
}

const ON_REPEAT: [(&str, OnRepeat); 3] = [
    ("FAIL", OnRepeat::Fail),
    ("RETURN_EXISTING", OnRepeat::ReturnExisting),
    ("FAIL_ON_RUNNING", OnRepeat::FailIfOpen),
];

impl Launch {
    pub fn from_value(mut request: Value) -> Result<Self, Error> {
        Fields::read(&mut request, |fields| Some(Self::read(fields)))
    }

    /// The fields have the same names in a body and in a query.
    pub fn read(fields: &mut Fields<'_>) -> Self {
        if fields.text("externalInputPayloadStoragePath").is_some() {
            fields.refuse("externalInputPayloadStoragePath", unsupported("External payload storage"));
        }
        let origin = Origin {
            correlation_id: fields.name("correlationId"),
            priority: fields.whole("priority", 0..=99).unwrap_or(0) as u8,
            created_by: fields.name("createdBy"),
            task_to_domain: fields
                .nested("taskToDomain")
                .map(read_domains)
                .filter(|domains| !domains.is_empty()),
            idempotency_key: fields.name("idempotencyKey"),
            ..Origin::default()
        };
        let on_repeat = fields.choice("idempotencyStrategy", &ON_REPEAT).unwrap_or_default();
        let start =
            Start { input: fields.payload("input"), zone: fields.zone("timeZone"), origin, on_repeat };
        let definition = fields.get("workflowDef").filter(|value| !json::is_blank(value)).cloned();
        Self { name: fields.name("name"), version: fields.count("version"), definition, start }
    }

    pub fn no_name() -> Error {
        Error::invalid("name", "Workflow name cannot be null or empty")
    }
}

impl Start {
    /// Makes it a test run, whose tasks no worker sees and whose HTTP calls are not made.
    pub fn keep_from_outside(&mut self, domain: String) {
        self.origin.test_domain = Some(domain);
    }

    /// Has its sub-workflows look out for the tasks that a synchronous call is waiting for.
    pub fn await_references(&mut self, references: &[String]) {
        self.origin.awaited = (!references.is_empty()).then(|| references.to_vec());
    }

    /// Marks the input of a run whose definition is not a saved one, as Conductor does.
    pub fn mark_as_dynamic(&mut self) -> Result<(), Error> {
        let mark = Json::unlimited(&json::json!({ "_systemMetadata": { "dynamic": true } }));
        self.input =
            self.input.overlay(&mark).map_err(|limit| Error::invalid("input", format!("it {limit}")))?;
        Ok(())
    }
}

impl Run {
    /// Reads a request that this run has made, and passes on what the new run inherits from it.
    pub fn launch(&self, request: &Json, purpose: &Purpose) -> Result<Launch, Error> {
        let mut launch = Launch::from_value(request.value().clone())?;
        let (own, Start { zone, origin, .. }) = (&self.origin, &mut launch.start);
        origin.is_definition_from_data =
            launch.definition.as_ref().is_some_and(|definition| !self.is_authored(definition, purpose));
        if let Purpose::Handler(event) = purpose {
            origin.event = Some(event.clone());
            return Ok(launch);
        }
        zone.get_or_insert_with(|| own.zone());
        origin.correlation_id = origin.correlation_id.take().or(own.correlation_id.clone());
        origin.task_to_domain = origin.task_to_domain.take().or(own.task_to_domain.clone());
        origin.test_domain.clone_from(&own.test_domain);
        let masked_fields = BTreeSet::from_iter(self.list_masked_fields());
        origin.masked_fields = (!masked_fields.is_empty()).then(|| masked_fields.into_iter().collect());
        origin.link_bases.clone_from(&own.link_bases);
        if !matches!(purpose, Purpose::StartWorkflow(_)) {
            origin.depth = Some(own.depth.unwrap_or(0) + 1);
        }
        if origin.depth > Some(limits::RUN_DEPTH) {
            return Err(Error::TooLarge(format!(
                "Workflows are nested deeper than the limit of {} levels",
                limits::RUN_DEPTH
            )));
        }
        if let Purpose::SubWorkflow(seq) = purpose {
            (origin.parent, origin.triggered_at) = (Some(self.task_id(*seq)), Some(own.triggered_at()));
            origin.awaited.clone_from(&own.awaited);
            if launch.definition.is_some() {
                launch.start.mark_as_dynamic()?;
            }
        }
        Ok(launch)
    }
}

fn read_domains(mut fields: Fields<'_>) -> BTreeMap<String, String> {
    let names: Vec<String> = fields.map.keys().cloned().collect();
    names.into_iter().filter_map(|name| fields.name(&name).map(|domains| (name, domains))).collect()
}
