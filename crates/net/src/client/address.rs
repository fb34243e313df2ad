//! A broker's URL.

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use model::error::{Result, bail, error, quoted};

#[derive(Clone)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub secure: bool,
    /// The path and query of a WebSocket.
    pub resource: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
}

impl Address {
    pub fn parse(text: &str, tls: bool) -> Result<Self> {
        // Whatever stands before an @ may be a password.
        let shown = quoted(&text.rsplit_once('@').map_or(text.into(), |(_, rest)| format!("…@{rest}")));
        let invalid = |why: &dyn std::fmt::Display| {
            error!(InvalidInput, "invalid broker URL {shown}: {why}; write it like mqtt://host:1883")
        };
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("mqtt", text.trim()));
        let (secure, websocket) = match scheme.to_lowercase().as_str() {
            "mqtt" | "tcp" => (tls, false),
            "mqtts" | "ssl" | "tls" => (true, false),
            "ws" => (tls, true),
            "wss" => (true, true),
            _ => return Err(invalid(&"the scheme must be mqtt, mqtts, ws or wss")),
        };
        // Under a scheme that the parser does not know, a written port is never dropped as the default.
        let url = Url::parse(&format!("mqtt://{rest}")).map_err(|cause| invalid(&cause))?;
        if url.fragment().is_some()
            || url.path().contains('@')
            || url.query().is_some_and(|query| query.contains('@'))
        {
            return Err(invalid(&"characters such as #, / and ? in a password must be percent-encoded"));
        } else if !websocket && (url.path().len() > 1 || url.query().is_some()) {
            return Err(invalid(&"only ws:// and wss:// take a path"));
        }
        let host = match Host::parse(url.host_str().unwrap_or_default()).map_err(|cause| invalid(&cause))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let port =
            url.port().unwrap_or([[1883, 8883], [80, 443]][usize::from(websocket)][usize::from(secure)]);
        if port == 0 {
            bail!(InvalidInput, "invalid broker URL {shown}: there is no port 0");
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let resource = &url[url::Position::BeforePath..];
        Ok(Self {
            host,
            port,
            secure,
            resource: websocket.then(|| format!("/{}", resource.strip_prefix('/').unwrap_or(resource))),
            username: Some(decoded(url.username())).filter(|name| !name.is_empty()),
            password: url.password().map(decoded),
        })
    }

    pub fn host_and_port(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    /// Without credentials, and without a query, which may hold a token.
    pub fn url(&self) -> String {
        let scheme = if self.resource.is_some() { "ws" } else { "mqtt" };
        let path =
            self.resource.as_deref().and_then(|resource| resource.split('?').next()).unwrap_or_default();
        format!("{scheme}{}://{}{path}", if self.secure { "s" } else { "" }, self.host_and_port())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        for (text, expected) in [
            ("Host", "mqtt://host:1883"),
            ("host:1884", "mqtt://host:1884"),
            ("MQTTS://u:p%40ss@host/", "mqtts://host:8883"),
            ("[::1]:5", "mqtt://[::1]:5"),
            ("wss://host/mqtt?token=secret", "wss://host:443/mqtt"),
            ("ws://host", "ws://host:80/"),
        ] {
            assert_eq!(Address::parse(text, false).unwrap().url(), expected);
        }
    }

    #[test]
    fn no_error_shows_the_password() {
        for text in
            ["http://u:secret@h", "mqtt://u:secret@h:x", "u:secret#1@h", "mqtt://u:1/secret@h", "u:secret@"]
        {
            let message = Address::parse(text, false).err().unwrap().message;
            assert!(message.contains("invalid broker URL") && !message.contains("secret"), "{message}");
        }
    }
}
