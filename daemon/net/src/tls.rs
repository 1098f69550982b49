//! TLS 1.3, and the two ways in which a client knows a daemon: by its key, or by an authority.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::path::Path;
use std::sync::Arc;

/// A connection string is the control channel's URL, this, and the daemon's [`key_sha256`].
pub const PIN_MARK: &str = "#key=";

/// A certificate chain and its key, as PEM.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub chain: String,
    pub key: String,
}

impl Identity {
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let chain =
            CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect::<Result<Vec<_>, _>>();
        let unreadable = || Error::General("the certificate is not in PEM form".into());
        chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(unreadable)
    }

    /// Fails unless the key is that of the first certificate.
    pub fn server_config(&self) -> Result<ServerConfig, Error> {
        // The parser's own error could quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .map_err(|_| Error::General("the key is not an unencrypted one in PEM form".into()))?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        builder.with_no_client_auth().with_single_cert(self.certificates()?, key)
    }
}

#[expect(
    deprecated,
    reason = "QUIC uses ring already, and a second library would have to be built too"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// The hash of the certificate's public key, which stays the same when it is renewed.
pub fn key_sha256(certificate: &CertificateDer) -> Result<String, Error> {
    let key = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
    Ok(BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(key)))
}

pub enum Trust<'t> {
    /// The holder of the key with this hash, under any name and at any date. A robot's clock and
    /// address are often wrong or new; its key is not.
    Key(&'t str),
    /// The authorities in this PEM file, or else the system's.
    Authorities(Option<&'t Path>),
}

impl Trust<'_> {
    pub fn client_config(&self) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let builder = match self {
            Self::Key(key_sha256) => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(Pinned {
                    key_sha256: key_sha256.to_string(),
                    provider: provider(),
                }))
            }
            Self::Authorities(file) => {
                let found = match file {
                    Some(_) => rustls_native_certs::load_certs_from_paths(*file, None),
                    None => rustls_native_certs::load_native_certs(),
                };
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(found.certs);
                if let Some(file) = file.filter(|_| roots.is_empty()) {
                    return Err(Error::General(format!(
                        "no PEM certificate can be read from {file:?}"
                    )));
                }
                builder.with_root_certificates(roots)
            }
        };
        Ok(builder.with_no_client_auth())
    }
}

#[derive(Debug)]
struct Pinned {
    key_sha256: String,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _chain: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let why = "the daemon's key is not the pinned one; copy the connection string from `awpd status` again";
        (key_sha256(certificate)? == self.key_sha256)
            .then(ServerCertVerified::assertion)
            .ok_or_else(|| Error::General(why.into()))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
