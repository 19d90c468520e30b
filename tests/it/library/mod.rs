//! The apply library as a service uses it: handlers, inboxes, hooks and the examples.

mod journal;

mod batches;
mod examples;
mod failures;
mod images;
mod once;
mod packaging;
mod stock;
mod volatile;
mod worker;
