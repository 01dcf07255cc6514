//! TLS to a server, for the connections that Sutler dials itself.

use std::{io, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use sutler_compositions::provider::{Error, Result};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::server::{Server, TlsMode};

pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Trusts the server's `ca` alone, or without one the public authorities.
pub struct Connector {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Connector {
    pub fn new(server: &Server, mode: TlsMode) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match (server.ca(), mode) {
            (Some(ca), _) => CertificateDer::pem_slice_iter(ca.as_bytes()).flatten().collect(),
            (None, TlsMode::VerifyFull) => rustls_native_certs::load_native_certs().certs,
            (None, TlsMode::VerifyCa) => {
                return Err(Error::permanent(
                    "`tls: verify-ca` needs `ca`, because anyone can get a certificate from a public authority",
                ));
            }
        });
        if roots.is_empty() {
            return Err(Error::permanent("there is no certificate to trust: server.ca must hold one in PEM form"));
        }
        let name = ServerName::try_from(server.host.clone())
            .map_err(|_| Error::permanent(format!("{:?} is not a host name or an IP address", server.host)))?;
        let algorithms = crypto().signature_verification_algorithms;
        let config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .map_err(Error::permanent_from)?;
        let config = match mode {
            TlsMode::VerifyFull => config.with_root_certificates(roots),
            TlsMode::VerifyCa => {
                config.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms }))
            }
        };
        Ok(Self { connector: Arc::new(config.with_no_client_auth()).into(), name })
    }

    /// A refused certificate is `ErrorKind::InvalidData`.
    pub async fn connect(self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.connector.connect(self.name, stream).await
    }
}

/// Checks all of a certificate but its name.
#[derive(Debug)]
struct AnyName {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, rustls::Error> {
        let certificate = ParsedCertificate::try_from(certificate)?;
        verify_server_cert_signed_by_trust_anchor(&certificate, &self.roots, intermediates, now, self.algorithms.all)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
