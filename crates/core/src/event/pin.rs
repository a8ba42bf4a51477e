//! Retention pins: which events a run could still take, as exactly as its definition lets that be known.

use minicbor::{Decode, Encode};

use crate::definition::NodeId;
use crate::expression::{Path, Segment, Template};
use crate::json::{self, Map, Value};
use crate::topic::Wanted;
use crate::{Location, Plan, Position, Topic};

/// Pins are stored in a run's head. A definition with more `forEvent` entries than this pins by name alone.
const MAX_PINNED_ENTRIES: usize = 256;

/// The members of `${workflow}` that cannot change while a run is open.
const CONSTANT_MEMBERS: [&str; 5] =
    ["input", "workflowId", "correlationId", "workflowType", "parentWorkflowId"];

/// The wait at `node` could take the events that match `filter`, from `since` on.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Pin {
    #[n(0)]
    pub node: NodeId,
    /// As [`crate::Keep::name`].
    #[n(1)]
    pub filter: String,
    #[n(2)]
    pub since: Position,
}

/// One entry of the `forEvent` of a definition's WAIT.
#[derive(Debug)]
pub(crate) struct AwaitedEntry {
    pub node: NodeId,
    pub written: Value,
    /// Resolves to `{forEvent}`.
    pub template: Template,
    /// The tasks that must have completed for its value to be final, or `None` if that can change at any time.
    pub dependencies: Option<Vec<NodeId>>,
}

impl Topic {
    /// The filter that matches the events which a wait for this topic can take.
    pub(crate) fn to_pin_filter(&self) -> String {
        if self.key().is_some() { self.0.clone() } else { self.name().to_owned() }
    }
}

impl Plan {
    pub(crate) fn compile_awaited_entries(&self) -> Vec<AwaitedEntry> {
        let entries = (0..).zip(self.nodes()).flat_map(|(id, node)| {
            let entries = json::one_or_many(node.kind.awaited_events()).iter();
            entries.filter(|entry| !entry.is_null()).map(move |entry| (id, entry))
        });
        let entries: Vec<_> = entries.take(MAX_PINNED_ENTRIES + 1).collect();
        if entries.len() > MAX_PINNED_ENTRIES {
            return Vec::new();
        }
        entries.into_iter().map(|(node, written)| self.compile_awaited_entry(node, written)).collect()
    }

    fn compile_awaited_entry(&self, node: NodeId, written: &Value) -> AwaitedEntry {
        let mut dependencies = Vec::new();
        let mut final_path_count = 0;
        let mut inspect = |_: &Location, text: &str, path: Result<&Path, &str>| {
            // A filter can read other parts of the run through `$`.
            let segments = path.ok().filter(|_| !text.contains('$')).map(|path| &path.segments[..]);
            let get_name = |index: usize| segments?.get(index).and_then(Segment::name);
            match (get_name(0), get_name(1)) {
                (Some("workflow"), Some(member)) => {
                    final_path_count += usize::from(CONSTANT_MEMBERS.contains(&member))
                }
                (Some(reference), Some("input" | "output")) => {
                    let source = self.find(reference).filter(|id| self.loops_around(*id).next().is_none());
                    final_path_count += usize::from(source.is_some());
                    dependencies.extend(source);
                }
                _ => {}
            }
        };
        let fields = Map::from_iter([("forEvent".to_owned(), written.clone())]);
        let template = Template::compile(&fields, &Location::default(), &Wanted::syntax_at, &mut inspect);
        // An expression that contains another is not inspected, and so is not counted.
        let is_final = final_path_count == written.to_string().matches("${").count();
        AwaitedEntry {
            node,
            written: written.clone(),
            template,
            dependencies: is_final.then_some(dependencies),
        }
    }

    /// The names in its `forEvent` and `cancelOn` entries, as written, and so with any expressions in them.
    pub fn list_written_event_names(&self) -> impl Iterator<Item = &str> {
        let lists =
            self.nodes().map(|node| node.kind.awaited_events()).chain([&self.definition.value()["cancelOn"]]);
        lists
            .flat_map(json::one_or_many)
            .filter_map(|entry| json::given(entry.as_object()?, "name")?.as_str())
    }
}
