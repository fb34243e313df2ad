//! TLS settings, and the handshake.

use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;

use model::error::{Error, Result, bail, error, quoted};
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{
    self, SslConnector, SslConnectorBuilder, SslMethod, SslOptions, SslVerifyMode, SslVersion,
};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509StoreContextRef, X509VerifyResult};
use openssl_sys as codes;
use tokio_openssl::SslStream;

use super::socket::Socket;

#[derive(Clone, Default)]
pub struct Tls {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub key_password: Option<String>,
    pub alpn: Vec<String>,
    pub skip_verification: bool,
}

pub struct Connector {
    connector: SslConnector,
    verifies: bool,
}

fn reason(stack: &ErrorStack) -> String {
    stack.errors().iter().find_map(|error| error.reason()).map_or_else(|| stack.to_string(), str::to_owned)
}

fn invalid(stack: ErrorStack) -> Error {
    error!(InvalidInput, "invalid TLS settings: {}", reason(&stack))
}

/// A socket's error, without the codes and source lines that OpenSSL puts around its reasons.
pub fn describe(error: &io::Error) -> String {
    let stack = error.get_ref().and_then(|inner| inner.downcast_ref::<ssl::Error>()?.ssl_error());
    stack.map_or_else(|| error.to_string(), |stack| format!("TLS failed: {}", reason(stack)))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| Error::file(path, cause))
}

fn read_certificates(path: &Path) -> Result<Vec<X509>> {
    let found = X509::stack_from_pem(&read(path)?).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| error!(InvalidInput, "{} holds no certificate in PEM form", path.display()))
}

fn read_key(path: &Path, password: Option<&str>) -> Result<PKey<Private>> {
    let mut is_encrypted = false;
    // Without a callback, OpenSSL would ask on the terminal.
    let key = PKey::private_key_from_pem_callback(&read(path)?, |buffer| {
        is_encrypted = true;
        Ok(io::Write::write(&mut &mut *buffer, password.unwrap_or_default().as_bytes()).unwrap_or(0))
    });
    key.map_err(|_| match (is_encrypted, password) {
        (true, None) => {
            error!(InvalidInput, "the key in {} is encrypted; pass its key_password", path.display())
        }
        (true, Some(_)) => {
            error!(InvalidInput, "the key_password does not open the key in {}", path.display())
        }
        (false, _) => error!(InvalidInput, "{} holds no private key in PEM form", path.display()),
    })
}

impl Tls {
    pub fn connector(&self) -> Result<Connector> {
        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(invalid)?;
        builder.set_min_proto_version(Some(SslVersion::TLS1_2)).map_err(invalid)?;
        // MQTT packets carry their length, so a missing close_notify hides nothing.
        builder.set_options(SslOptions::from_bits_retain(codes::SSL_OP_IGNORE_UNEXPECTED_EOF));
        self.set_authorities(&mut builder)?;
        self.set_identity(&mut builder)?;
        let mut protocols = Vec::new();
        for name in &self.alpn {
            let length = u8::try_from(name.len()).ok().filter(|length| *length > 0);
            protocols.push(length.ok_or_else(|| error!(InvalidInput, "an alpn name has 1 to 255 bytes"))?);
            protocols.extend(name.as_bytes());
        }
        if !protocols.is_empty() {
            builder.set_alpn_protos(&protocols).map_err(invalid)?;
        }
        Ok(Connector { connector: builder.build(), verifies: !self.skip_verification })
    }

    fn set_authorities(&self, builder: &mut SslConnectorBuilder) -> Result<()> {
        let system = || {
            rustls_native_certs::load_native_certs().certs.into_iter().flat_map(|der| X509::from_der(&der))
        };
        let authorities = self.ca.as_deref().map_or_else(|| Ok(system().collect()), read_certificates)?;
        let mut store = X509StoreBuilder::new().map_err(invalid)?;
        authorities.into_iter().try_for_each(|authority| store.add_cert(authority)).map_err(invalid)?;
        // An intermediate authority is enough as `ca`.
        store.set_flags(X509VerifyFlags::PARTIAL_CHAIN).map_err(invalid)?;
        builder.set_cert_store(store.build());
        Ok(())
    }

    fn set_identity(&self, builder: &mut SslConnectorBuilder) -> Result<()> {
        let Some(cert) = &self.cert else {
            if self.key.is_some() {
                bail!(InvalidInput, "a TLS key needs its cert");
            }
            return Ok(());
        };
        let key = read_key(self.key.as_ref().unwrap_or(cert), self.key_password.as_deref())?;
        let mut chain = read_certificates(cert)?;
        let own = chain.remove(0);
        if !own.public_key().map_err(invalid)?.public_eq(&key) {
            bail!(InvalidInput, "the TLS key does not belong to the certificate in {}", cert.display());
        }
        builder.set_certificate(&own).and_then(|()| builder.set_private_key(&key)).map_err(invalid)?;
        chain.into_iter().try_for_each(|issuer| builder.add_extra_chain_cert(issuer)).map_err(invalid)
    }
}

/// Takes the host from the CN of a certificate that has no other names. OpenSSL 3 does so only for a host name, and
/// OpenSSL 4 not at all.
fn names_host_in_cn(context: &X509StoreContextRef, host: &str) -> bool {
    let Some(certificate) = context.current_cert() else { return false };
    let others = certificate.subject_alt_names();
    let wildcard = match context.error().as_raw() {
        codes::X509_V_ERR_IP_ADDRESS_MISMATCH if others.is_none() => None,
        codes::X509_V_ERR_HOSTNAME_MISMATCH
            if others.iter().flatten().all(|name| name.dnsname().is_none()) =>
        {
            host.split_once('.')
                .filter(|(_, domain)| domain.contains('.'))
                .map(|(_, domain)| format!("*.{domain}"))
        }
        _ => return false,
    };
    certificate.subject_name().entries_by_nid(Nid::COMMONNAME).any(|name| {
        [Some(host), wildcard.as_deref()]
            .into_iter()
            .flatten()
            .any(|wanted| name.data().as_slice().eq_ignore_ascii_case(wanted.as_bytes()))
    })
}

fn explain(refusal: X509VerifyResult, host: &str) -> String {
    match refusal.as_raw() {
        codes::X509_V_ERR_HOSTNAME_MISMATCH | codes::X509_V_ERR_IP_ADDRESS_MISMATCH => {
            format!("the broker's certificate is not valid for name {}", quoted(host))
        }
        codes::X509_V_ERR_CERT_HAS_EXPIRED => {
            "the broker's certificate, or its authority's, has expired".into()
        }
        codes::X509_V_ERR_CERT_NOT_YET_VALID => {
            "the broker's certificate is not valid yet; check the clock".into()
        }
        codes::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT
        | codes::X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN
        | codes::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY
        | codes::X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE
        | codes::X509_V_ERR_CERT_SIGNATURE_FAILURE => {
            "the broker's certificate is not signed by an authority that we trust; pass its authority as ca"
                .into()
        }
        _ => format!("the broker's certificate was refused: {}", refusal.error_string()),
    }
}

impl Connector {
    pub async fn connect(&self, host: &str, socket: Socket) -> Result<SslStream<Socket>> {
        let mut ssl = self.connector.configure().and_then(|config| config.into_ssl(host)).map_err(invalid)?;
        let (mode, name) =
            (if self.verifies { SslVerifyMode::PEER } else { SslVerifyMode::NONE }, host.to_owned());
        ssl.set_verify_callback(mode, move |is_valid, context| {
            let is_excused = !is_valid && names_host_in_cn(context, &name);
            if is_excused {
                context.set_error(X509VerifyResult::OK);
            }
            is_valid || is_excused
        });
        let mut stream = SslStream::new(ssl, socket).map_err(invalid)?;
        let Err(failure) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        let cause = match stream.ssl().verify_result() {
            refusal if refusal != X509VerifyResult::OK && self.verifies => explain(refusal, host),
            _ => format!(
                "{}; check the port and the scheme",
                failure.ssl_error().map_or("the connection was closed".into(), reason)
            ),
        };
        bail!(ConnectError, "TLS failed: {cause}")
    }
}
