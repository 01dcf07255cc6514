//! Doing one errand on all nodes at once, and judging whether enough of them answered.

use std::{iter, time::Duration};

use futures::{FutureExt, future::join_all};
use redis::pipe;
use sutler_compositions::{
    host::Router,
    provider::{Error, Request, Result},
};

use super::{
    User,
    session::{Account, Failure, Session},
};
use crate::server::Server;

/// How long a node gets, where the work can go on without it.
const DISPENSABLE_NODE_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Errand {
    Read,
    Write,
    Delete,
}

#[derive(Default)]
pub struct Visit {
    /// The user on each server that answered, after the errand.
    pub accounts: Vec<Option<Account>>,
    /// No node was down.
    pub complete: bool,
}

/// A minority may be down if they load the user when they start, and the master, which serves the clients, answered.
pub async fn visit(router: &dyn Router, request: &Request, user: &User, errand: Errand) -> Result<Visit> {
    let spec = &user.spec;
    let hosts: Vec<_> = iter::once(&spec.server.host).chain(&spec.other_nodes).collect();
    let dispensable = if spec.predefined { (hosts.len() - 1) / 2 } else { 0 };

    let visit_node = async |host: &String| {
        let ports = iter::once(spec.server.port).chain(spec.sentinel_port.map(Some));
        let servers = join_all(ports.map(|port| {
            let mut server = spec.server.clone();
            (server.host, server.port) = (host.clone(), port);
            visit_server(router, request, server, user, errand, dispensable > 0)
        }))
        .map(|answers| answers.into_iter().collect::<std::result::Result<Vec<_>, _>>());
        if dispensable == 0 {
            return servers.await;
        }
        let silence = || Failure::Down(Error::transient(format!("{host} does not answer")));
        tokio::time::timeout(DISPENSABLE_NODE_LIMIT, servers).await.unwrap_or_else(|_| Err(silence()))
    };
    let answers = spec.server.in_time(async { Ok(join_all(hosts.into_iter().map(&visit_node)).await) }).await?;

    let (mut accounts, mut down, mut reached_master) = (Vec::new(), Vec::new(), false);
    for answer in answers {
        match answer {
            Ok(servers) => {
                reached_master |= servers.iter().any(|(_, is_master)| *is_master);
                accounts.extend(servers.into_iter().map(|(account, _)| account));
            }
            Err(Failure::Down(error)) => down.push(error),
            Err(Failure::Refused(error)) => return Err(error),
        }
    }
    match down.first() {
        Some(error) if down.len() > dispensable || !reached_master => Err(error.clone()),
        _ => Ok(Visit { accounts, complete: down.is_empty() }),
    }
}

async fn visit_server(
    router: &dyn Router,
    request: &Request,
    server: Server,
    user: &User,
    errand: Errand,
    ask_role: bool,
) -> std::result::Result<(Option<Account>, bool), Failure> {
    let mut session = Session::open(&server, router, request).await?;
    let mut account = session.account(&user.name).await?;
    if account.is_none() && user.spec.predefined {
        let message = format!("{} has no user {}, which is marked as predefined", server.host, user.name);
        return Err(Failure::Refused(Error::permanent(message)));
    }
    let mut commands = pipe();
    match errand {
        Errand::Read => {}
        // This also ends its connections.
        Errand::Delete => session.run(commands.cmd("ACL").arg("DELUSER").arg(&user.name)).await?,
        Errand::Write => {
            commands.cmd("ACL").arg("SETUSER").arg(&user.name).arg(user.settings());
            // Redis does not know which password a connection used, so all of the user's must go. Both commands leave
            // in one write: a later attempt could no longer tell that a password was withdrawn.
            if account.as_ref().is_some_and(|before| before.open_to_all || !before.hashes.is_subset(&user.hashes)) {
                commands.cmd("CLIENT").arg("KILL").arg("USER").arg(&user.name);
            }
            session.run(&commands).await?;
        }
    }
    if errand != Errand::Read && !user.spec.predefined {
        session.save_users().await;
        account = session.account(&user.name).await?;
    }
    Ok((account, ask_role && session.is_master().await?))
}
