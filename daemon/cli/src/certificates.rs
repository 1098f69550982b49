//! The daemon's certificate: the user's, read again when it changes, or else its own, renewed in time.

use crate::config::{NetworkConfig, read_text};
use anyhow::Context;
use awpd_gateway::link::Certificate;
use awpd_net::tls::{Identity, key_sha256};
use awpd_proto::webtransport::Fingerprints;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use sha2::{Digest, Sha256};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use time::{Duration, OffsetDateTime};

/// The key that clients pin.
const IDENTITY_KEY: &str = "identity.key";
/// For clients that cannot pin a key. The gateway never gets the authority's key.
const AUTHORITY_KEY: &str = "authority.key";
const AUTHORITY_CERTIFICATE: &str = "authority.crt";
/// A browser takes a certificate by its hash only if it is valid for 14 days at most, in all.
const VALID_BEFORE: Duration = Duration::days(2);
const VALID_AFTER: Duration = Duration::days(11);
const RENEW_AFTER: Duration = Duration::days(5);

pub fn read([certificate, key]: &[PathBuf; 2]) -> anyhow::Result<Certificate> {
    let text = |path: &PathBuf| {
        let text = read_text(path).with_context(|| format!("cannot read {path:?}"))?;
        anyhow::Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    let identity = Identity { chain: text(certificate)?, key: text(key)? };
    identity.server_config().with_context(|| {
        format!("give a certificate and its own key, not {certificate:?} and {key:?}")
    })?;
    let fingerprints = Fingerprints {
        key_sha256: key_sha256(&identity.certificates()?[0])?,
        certificate_sha256: None,
    };
    Ok(Certificate { identity, fingerprints })
}

pub enum Certificates {
    Users([PathBuf; 2]),
    Own(Box<Own>),
}

pub struct Own {
    key: KeyPair,
    authority: Issuer<'static, KeyPair>,
    names: Vec<String>,
    /// With when it was made, and for which names.
    last: Option<(Certificate, OffsetDateTime, Vec<String>)>,
}

impl Certificates {
    pub fn open(network: &NetworkConfig, state_dir: &Path) -> anyhow::Result<Self> {
        if let Some(files) = &network.files {
            return Ok(Self::Users(files.clone()));
        }
        let authority_path = state_dir.join(AUTHORITY_CERTIFICATE);
        if authority_path.exists() && !state_dir.join(AUTHORITY_KEY).exists() {
            std::fs::remove_file(&authority_path)?;
        }
        let [key, authority_key] = [IDENTITY_KEY, AUTHORITY_KEY].map(|name| {
            let path = state_dir.join(name);
            crate::daemon::create_once(&path, KeyPair::generate()?.serialize_pem().as_bytes())?;
            let key = KeyPair::from_pem(&read_text(&path)?).ok();
            key.with_context(|| {
                format!(
                    "{path:?} is damaged; restore it, \
                     or delete it and have every client trust the new one"
                )
            })
        });
        let (key, authority_key) = (key?, authority_key?);
        let mut authority = CertificateParams::default();
        let number = faster_hex::hex_string(&Sha256::digest(authority_key.public_key_raw())[..6]);
        authority.distinguished_name.push(DnType::CommonName, format!("awpd authority {number}"));
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        crate::daemon::create_once(
            &authority_path,
            authority.self_signed(&authority_key)?.pem().as_bytes(),
        )?;
        let authority = Issuer::new(authority, authority_key);
        Ok(Self::Own(Own { key, authority, names: network.names.clone(), last: None }.into()))
    }

    pub fn current(&mut self) -> anyhow::Result<Certificate> {
        let own = match self {
            Self::Users(files) => return read(files),
            Self::Own(own) => own,
        };
        let (now, names) = (OffsetDateTime::now_utc(), own.names());
        // A robot's clock may be set long after it has started, forwards or back.
        let is_good = |(_, made, named): &&(_, OffsetDateTime, _)| {
            (-VALID_BEFORE / 2_i32..RENEW_AFTER).contains(&(now - *made)) && *named == names
        };
        if let Some((certificate, ..)) = own.last.as_ref().filter(is_good) {
            return Ok(certificate.clone());
        }
        let certificate = own.issue(now, &names)?;
        own.last = Some((certificate.clone(), now, names));
        Ok(certificate)
    }
}

impl Own {
    fn names(&self) -> Vec<String> {
        let host = host_name();
        let names = [format!("{host}.local"), host, "localhost".into()]
            .into_iter()
            .chain(self.names.clone());
        let names = names.chain(addresses().map(|address| address.to_string()));
        names
            .filter(|name| rustls::pki_types::ServerName::try_from(name.as_str()).is_ok())
            .collect()
    }

    fn issue(&self, now: OffsetDateTime, names: &[String]) -> anyhow::Result<Certificate> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "awpd");
        (params.not_before, params.not_after) = (now - VALID_BEFORE, now + VALID_AFTER);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        // The default comes from the key, and a browser refuses two certificates with one number.
        params.serial_number = Some(getrandom::u64()?.into());
        let issued = params.signed_by(&self.key, &self.authority)?;
        Ok(Certificate {
            identity: Identity { chain: issued.pem(), key: self.key.serialize_pem() },
            fingerprints: Fingerprints {
                key_sha256: key_sha256(issued.der())?,
                certificate_sha256: Some(faster_hex::hex_string(&Sha256::digest(issued.der()))),
            },
        })
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn addresses() -> impl Iterator<Item = IpAddr> {
    if_addrs::get_if_addrs().into_iter().flatten().map(|interface| interface.ip())
}

/// The host by which the operator should tell agents to connect.
pub fn public_host(network: &NetworkConfig) -> String {
    let is_reachable = |address: &IpAddr| {
        !address.is_loopback() && (address.is_ipv4() || network.address.is_ipv6())
    };
    let host = match (network.names.first(), network.address) {
        (Some(name), _) if network.tls => name.clone(),
        (_, address) if !address.is_unspecified() => address.to_string(),
        _ => addresses()
            .find(is_reachable)
            .filter(|_| network.files.is_none())
            .map_or_else(host_name, |address| address.to_string()),
    };
    if host.contains(':') { format!("[{host}]") } else { host }
}
