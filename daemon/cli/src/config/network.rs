//! The `[network]` table.

use super::Source;
use super::values::Whole;
use rustls::pki_types::ServerName;
use serde::Deserialize;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use toml::Spanned;

const NAMES_MAX: usize = 32;

#[derive(Clone)]
pub struct NetworkConfig {
    pub address: IpAddr,
    pub port: u16,
    pub tls: bool,
    /// The user's own certificate and key.
    pub files: Option<[PathBuf; 2]>,
    pub names: Vec<String>,
    pub origins: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkTable {
    address: Option<IpAddr>,
    port: Option<Whole<0, 65535>>,
    tls: Option<Spanned<bool>>,
    certificate: Option<Spanned<PathBuf>>,
    key: Option<Spanned<PathBuf>>,
    names: Vec<Spanned<String>>,
    origins: Vec<Spanned<String>>,
}

pub fn resolve(source: &Source, table: NetworkTable) -> anyhow::Result<NetworkConfig> {
    let address = table.address.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let files = match (table.certificate, table.key) {
        (Some(certificate), Some(key)) => {
            let (span, files) = (
                certificate.span(),
                [certificate, key].map(|path| source.dir.join(path.get_ref())),
            );
            crate::certificates::read(&files)
                .map_err(|error| source.error(span, format!("{error:#}")))?;
            Some(files)
        }
        (Some(alone), None) | (None, Some(alone)) => {
            return Err(source.error(alone.span(), "give both `certificate` and `key`"));
        }
        (None, None) => None,
    };
    let needs_tls = !address.is_loopback() || files.is_some();
    if let Some(off) = table.tls.as_ref().filter(|tls| needs_tls && !tls.get_ref()) {
        let why = "`tls` can be off only on a loopback address and with no `certificate`; remove this line";
        return Err(source.error(off.span(), why));
    }
    if let Some(name) = table
        .names
        .get(NAMES_MAX)
        .or(table.names.iter().find(|name| ServerName::try_from(name.get_ref().as_str()).is_err()))
    {
        return Err(source.error(
            name.span(),
            format!("give up to {NAMES_MAX} host names or IP addresses, with no port"),
        ));
    }
    // An origin is compared as a browser writes it, so any other form would never match.
    let is_origin = |origin: &str| {
        let host = origin.strip_prefix("https://").or(origin.strip_prefix("http://"));
        host.is_some_and(|host| {
            !host.is_empty()
                && host.bytes().all(|byte| {
                    byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-_:[]".contains(&byte)
                })
        })
    };
    if let Some(origin) = table.origins.iter().find(|origin| !is_origin(origin.get_ref())) {
        return Err(source.error(
            origin.span(),
            r#"give an origin such as "https://ui.example:8443": in lower case, with no path or *"#,
        ));
    }
    let texts = |texts: Vec<Spanned<String>>| texts.into_iter().map(Spanned::into_inner).collect();
    Ok(NetworkConfig {
        address,
        port: table.port.map_or(8710, |port| port.0 as u16),
        tls: needs_tls || table.tls.is_some_and(Spanned::into_inner),
        files,
        names: texts(table.names),
        origins: texts(table.origins),
    })
}
