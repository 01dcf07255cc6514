//! `sutler logs`

use anyhow::{Result, bail};
use reqwest::Method;

use super::{
    Common,
    client::{JsonLines, Which},
    terminal::{one_line, printable, remark},
};
use crate::api::wire::{LogChunk, LogsQuery};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    which: Which,
    /// How many of the last lines of each container or process [default: 200]
    #[arg(long, value_name = "NUMBER")]
    tail: Option<usize>,
    /// Go on printing what is new, for up to an hour
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Options { which, tail, follow, common }: Options) -> Result<()> {
    let client = common.connection.open()?;
    let (instance, _) = client.find(&which).await?;
    let request = client.about(Method::GET, &instance, &["logs"]).query(&LogsQuery { platform: None, tail, follow });
    let mut chunks = JsonLines::new(client.send(request).await?);
    while let Some(chunk) = chunks.next(&client).await? {
        let lines = match chunk {
            LogChunk::Lines(lines) => lines,
            LogChunk::Error(problem) => bail!(printable(&problem.message)),
        };
        for line in lines {
            let text = || one_line(&format!("{:.3} {} {}", line.at, line.source, line.text.replace('\t', "  ")));
            common.output.print_line(&line, text)?;
        }
    }
    if follow {
        remark("The broker has ended the stream. Run the command again to go on.");
    }
    Ok(())
}
