//! Fixed bounds, each with its reason. Those that a workspace can tighten are [`crate::Limits`].

/// A request body, or one input, output or HTTP reply. The same as Conductor's.
pub const PAYLOAD_BYTES: usize = 10 << 20;

/// A run's variables, which most steps read. The same as Conductor's.
pub const VARIABLES_BYTES: usize = 256 << 10;

/// JSON is walked recursively, so its depth is what bounds the stack.
pub const JSON_DEPTH: usize = 128;

/// Branches and loops inside one another.
pub const DEFINITION_DEPTH: usize = 32;

/// A run's head has a few bytes for each task of its definition.
pub const DEFINITION_TASKS: usize = 5_000;

/// Reading a run returns every task that it keeps.
pub const RUN_TASKS: u32 = 100_000;

/// Names are index keys, and are repeated in every task that is shown.
pub const NAME_BYTES: usize = 512;

/// `reasonForIncompletion` of a task. The same as Conductor's.
pub const REASON_CHARS: usize = 500;

/// Faults listed in one refusal. More would help nobody.
pub const VIOLATIONS: usize = 100;

/// Sub-workflows inside one another, and failure workflows after one another.
pub const RUN_DEPTH: u32 = 64;

/// A run's head has a few bytes for each.
pub const FORK_BRANCHES: usize = 10_000;

/// A task's log is read all at once.
pub const LOG_LINES: u32 = 1_000;
pub const LOG_LINE_CHARS: usize = 10_000;

/// The entries of one `forEvent` or `cancelOn`. Each is a row in an index.
pub const AWAITED_EVENTS: usize = 100;

/// What a resume link is sent. Anyone who has the link can send it, and it may have to wait in the run's head.
pub const ANSWER_BYTES: usize = 64 << 10;

/// The YAML parser takes far more stack for each level than the JSON one.
pub const YAML_DEPTH: usize = 48;

/// In one JOIN, with those of the joins and loops that it names.
pub const JOINED_OUTPUTS: u64 = 500_000;
