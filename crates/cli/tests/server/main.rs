//! Tests of the real binary, over real HTTP. Most run on a virtual clock, and move it instead of sleeping.

mod bad_input;
mod commands;
mod corpus;
mod crash;
mod definitions;
mod dispatch;
mod dynamic;
mod events;
mod flow;
mod harness;
mod http_task;
mod lifecycle;
mod operations;
mod postgres;
mod scenarios;
mod schedules;
mod search;
mod secrets;
mod signals;
mod steps;
mod sub_workflows;
mod transforms;
mod waits;
mod workers;
mod workspace;
