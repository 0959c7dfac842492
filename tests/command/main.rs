//! The command, run as a user runs it.

mod commands;
mod files;
mod fuzzy;
mod guide;
mod large;
mod models;
mod reports;
mod support;
mod tables;
