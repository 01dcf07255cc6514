//! HTTPS, with a certificate that is renewed on disk.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

const REREAD_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug)]
struct OnDisk {
    cert: PathBuf,
    key: PathBuf,
    latest: Mutex<(Instant, Arc<CertifiedKey>)>,
}

pub fn config(cert: PathBuf, key: PathBuf) -> Result<ServerConfig> {
    let latest = Mutex::new((Instant::now(), read(&cert, &key)?));
    let builder =
        ServerConfig::builder_with_provider(Arc::new(default_provider())).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth().with_cert_resolver(Arc::new(OnDisk { cert, key, latest })))
}

fn read(cert: &Path, key: &Path) -> Result<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
    let chain = chain.with_context(|| format!("--tls-cert {}", cert.display()))?;
    let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("--tls-key {}", key.display()))?;
    let pair = CertifiedKey::from_der(chain, key, &default_provider());
    Ok(Arc::new(pair.context("--tls-cert and --tls-key are not a certificate and its key")?))
}

impl ResolvesServerCert for OnDisk {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let (read_at, pair) = &mut *self.latest.lock();
        if read_at.elapsed() > REREAD_AFTER {
            *read_at = Instant::now();
            match read(&self.cert, &self.key) {
                Ok(renewed) => *pair = renewed,
                Err(error) => tracing::warn!("the last good certificate stays in use: {error:#}"),
            }
        }
        Some(pair.clone())
    }
}
