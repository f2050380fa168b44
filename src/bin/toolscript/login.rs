//! `toolscript login` and `logout`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use toolscript::mcp::{self, Config, Login};

use crate::{Outcome, terminal};

#[derive(Args)]
pub struct ServerChoice {
    /// The server's name in the configuration
    server: String,
    /// The MCP servers
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub async fn login(account: &ServerChoice, opens_browser: bool) -> Outcome {
    let (config, server) = (Config::read(&account.config)?, &account.server);
    let logging_in = async {
        let login = Login::start(&config, server).await?;
        let _ = terminal::print(&format!("To log in to {server:?}, open:\n{}", login.url()));
        if opens_browser {
            // A browser in the terminal holds its caller until it is closed.
            let url = login.url().to_owned();
            std::thread::spawn(move || webbrowser::open(&url));
        }
        login.finish().await
    };
    match logging_in.await {
        Ok(()) => terminal::finish(&format!("Logged in to {server:?}.")),
        Err(mcp::Error::Login(why)) => {
            terminal::warn(why);
            Ok(ExitCode::FAILURE)
        }
        Err(mistake) => Err(mistake.into()),
    }
}

pub async fn logout(account: &ServerChoice) -> Outcome {
    let server = &account.server;
    if mcp::logout(&Config::read(&account.config)?, server).await? {
        terminal::finish(&format!("Logged out of {server:?}."))
    } else {
        terminal::finish(&format!("There was no login to {server:?}."))
    }
}
