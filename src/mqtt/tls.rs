//! TLS settings.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::{Error, Result, bail, error};

#[derive(Clone, Default, Deserialize)]
pub struct Tls {
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    verify: Option<bool>,
}

fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    let content = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
    let found =
        T::pem_slice_iter(&content).collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| error!(InvalidInput, "{} holds no {what} in PEM form", path.display()))
}

impl Tls {
    pub fn connector(&self) -> Result<TlsConnector> {
        let invalid = |cause: rustls::Error| error!(InvalidInput, "invalid TLS settings: {cause}");
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but its successor needs a far longer build"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(invalid)?;
        let builder = if self.verify == Some(false) {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(match &self.ca {
                Some(path) => read_pem(path, "certificate")?,
                None => rustls_native_certs::load_native_certs().certs,
            });
            builder.with_root_certificates(roots)
        };
        let config = match (&self.cert, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(_)) => bail!(InvalidInput, "a TLS key needs its cert"),
            (Some(cert), key) => {
                let key = read_pem::<PrivateKeyDer>(key.as_ref().unwrap_or(cert), "unencrypted private key")?
                    .remove(0);
                builder.with_client_auth_cert(read_pem(cert, "certificate")?, key).map_err(invalid)?
            }
        };
        Ok(Arc::new(config).into())
    }
}

/// For `verify=False`: encrypts, but believes any server.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
