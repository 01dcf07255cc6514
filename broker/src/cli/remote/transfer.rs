//! `sutler export`, `import` and `rotate-key`

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use sutler_engine::{Arrival, ExportOrder, ImportOutcome, ImportReport, LARGEST_EXPORT};

use super::{
    Common,
    client::read_secret,
    terminal::{Activity, confirm, show, table, time},
};
use crate::{
    api::wire::{ExportFile, ImportOrder, Rotated},
    cli::output::count,
};

const RECOVERY: &str = "if instances are now retired, export them again and import that with --reclaim";

#[derive(clap::Args)]
struct Passphrase {
    /// A file that holds the passphrase [default: the variable SUTLER_PASSPHRASE]
    #[arg(long, env = "SUTLER_PASSPHRASE_FILE", value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Passphrase {
    fn read(&self) -> Result<String> {
        read_secret(self.passphrase_file.as_deref(), "SUTLER_PASSPHRASE", "--passphrase-file")
    }
}

#[derive(clap::Args)]
pub struct Export {
    /// The file to write. It must not exist
    file: PathBuf,
    /// Only this platform's instances
    #[arg(long)]
    platform: Option<String>,
    /// Only this team's, or this organization's
    #[arg(long, visible_alias = "organization")]
    team: Option<String>,
    /// Only this space's
    #[arg(long)]
    space: Option<String>,
    /// Stop managing the instances here, so that another broker can
    #[arg(long)]
    hand_over: bool,
    /// Do not ask before a hand-over
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    passphrase: Passphrase,
    #[command(flatten)]
    common: Common,
}

pub async fn export(options: Export) -> Result<()> {
    let Export { file, platform, team, space, hand_over, yes, passphrase, common } = options;
    let (client, name) = (common.connection.open()?, file.display());
    let order = ExportOrder { passphrase: passphrase.read()?, platform, team, space, hand_over };
    ensure!(!file.exists(), "{name} exists, and an export never overwrites a file");
    // Before anything is retired, so that a place that cannot be written to does no harm.
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(folder).with_context(|| format!("cannot write {name}"))?;
    confirm("This broker will stop managing the instances. Go on?", yes || !hand_over)?;
    let exported: ExportFile = client.post(&["export"], &order).await?;
    let write = || -> Result<()> {
        draft.write_all(&BASE64_STANDARD.decode(&exported.file)?)?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(&file)?;
        Ok(fs::File::open(folder)?.sync_all()?)
    };
    write().with_context(|| {
        if hand_over { format!("cannot write {name} ({RECOVERY})") } else { format!("cannot write {name}") }
    })?;
    let ExportFile { instances, bindings, .. } = exported;
    let next = if hand_over {
        "\nThey are retired here. Import the file at the other broker, and resume them there."
    } else {
        ""
    };
    let text = || format!("Wrote {} and {} to {name}.{next}", count(instances, "instance"), count(bindings, "binding"));
    show(common.output, &json!({"instances": instances, "bindings": bindings, "handedOver": hand_over}), text)
}

#[derive(clap::Args)]
pub struct Import {
    file: PathBuf,
    /// Also take instances that had been handed over before the copy was made, or were deleted here after it
    #[arg(long)]
    reclaim: bool,
    #[command(flatten)]
    passphrase: Passphrase,
    #[command(flatten)]
    common: Common,
}

pub async fn import(Import { file, reclaim, passphrase, common }: Import) -> Result<()> {
    let (client, passphrase) = (common.connection.open()?, passphrase.read()?);
    let unreadable = || format!("cannot read {}", file.display());
    let size = fs::metadata(&file).with_context(unreadable)?.len();
    ensure!(size <= LARGEST_EXPORT as u64, "{} is larger than an export can be", file.display());
    let order =
        ImportOrder { file: BASE64_STANDARD.encode(fs::read(&file).with_context(unreadable)?), passphrase, reclaim };
    let mut activity = Activity::new("Importing, and comparing with what is there");
    activity.show("");
    let report: ImportReport = client.post(&["import"], &order).await?;
    drop(activity);
    let of = |outcome| report.instances.iter().filter(|arrival| arrival.outcome == outcome).count();
    let [imported, kept, refused] = [ImportOutcome::Imported, ImportOutcome::Kept, ImportOutcome::Refused].map(of);
    let text = || {
        let details =
            table(["INSTANCE", "OUTCOME", "DIFFERENCE"], report.instances.iter().flat_map(rows), "Nothing differs.\n");
        let next = if imported > 0 {
            "\nImported instances are paused. `sutler resume --all` takes them into service."
        } else {
            ""
        };
        let counts = format!("{imported} imported, {kept} kept as they were here, {refused} refused");
        format!("{details}\nFrom the copy of {}: {counts}.{next}", time(report.exported_at))
    };
    let shown = show(common.output, &report, text);
    ensure!(refused == 0, "{} could not be imported", count(refused, "instance"));
    shown
}

pub fn rows(arrival: &Arrival) -> impl Iterator<Item = [String; 3]> {
    let outcome = match arrival.outcome {
        ImportOutcome::Imported => "imported",
        ImportOutcome::Kept => "kept",
        ImportOutcome::Refused => "refused",
        ImportOutcome::LeftOut => "left out",
    };
    arrival
        .differences
        .iter()
        .map(move |difference| [arrival.instance.name.clone(), outcome.into(), difference.clone()])
}

pub async fn rotate_key(common: Common) -> Result<()> {
    let rotated: Rotated = common.connection.open()?.post(&["rotate-key"], &json!({})).await?;
    show(common.output, &rotated, || {
        match rotated.resealed {
        0 => "Everything is under the newest key already. To rotate a given key, put a new one first in SUTLER_SEALING_KEY.".into(),
        rows => format!("Sealed {} under the new key.", count(rows, "record")),
    }
    })
}
