//! `toolscript init`, run for real in a temporary home.

mod again;
mod clients;
mod editors;
mod files;
mod home;
mod permissions;
