//! From a kubeconfig to a client's settings.

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use sutler_compositions::provider::{Error, Result};

/// Only the operator's own kubeconfigs are `trusted` to run programs and read files on this machine.
pub(crate) async fn load(text: &str, trusted: bool, title: &str) -> Result<Config> {
    // The parser's message would quote the text, which holds a login.
    let parsed = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}'))
        .map_err(|_| Error::permanent(format!("the kubeconfig of {title} is not valid YAML, or not a kubeconfig")))?;
    if !trusted && let Some(setting) = local_setting(&parsed) {
        return Err(Error::permanent(format!(
            "the kubeconfig of {title} uses `{setting}`; only a cluster of the Environment may run programs or read files"
        )));
    }
    let context = parsed.current_context.clone().filter(|name| !name.is_empty());
    let only_context = (parsed.contexts.len() == 1).then(|| parsed.contexts[0].name.clone());
    let options = KubeConfigOptions { context: context.or(only_context), ..Default::default() };
    Config::from_custom_kubeconfig(parsed, &options)
        .await
        .map_err(|error| Error::permanent(format!("the kubeconfig of {title} cannot be used: {error}")))
}

fn local_setting(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let of_users = users.flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let of_clusters = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    of_users.chain(of_clusters).find_map(|(setting, used)| used.then_some(setting))
}
