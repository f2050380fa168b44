//! `toolscript init`, run for real in a temporary home.

mod again;
mod clients;
mod files;
mod home;
mod permissions;
