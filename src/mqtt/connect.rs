//! A client's options, and one attempt to connect with them.

use std::time::Duration;

use async_tungstenite::tungstenite::client::IntoClientRequest;
use async_tungstenite::tungstenite::http::HeaderValue;
use async_tungstenite::tungstenite::protocol::WebSocketConfig;
use bytes::BytesMut;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::address::Address;
use super::tls::Tls;
use super::wire::{self, Hello, Limits, Packet, Protocol, Wire};
use crate::clock;
use crate::error::{Error, Kind, Result, bail, error, quoted};
use crate::topic;

#[derive(Clone, Deserialize)]
pub struct Options {
    pub url: String,
    pub name: Option<String>,
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub tls: Option<Tls>,
    pub protocol: Option<Protocol>,
    pub qos: u8,
    pub persistent: Option<bool>,
    pub session_expiry: String,
    pub share: Option<String>,
    pub keep_alive: u16,
    /// In seconds.
    pub timeout: f64,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    /// What came after the CONNACK.
    pub incoming: BytesMut,
    pub resumed: bool,
    pub limits: Limits,
}

pub struct Dialer {
    pub options: Options,
    pub address: Address,
    pub session_expiry: u32,
    pub timeout: Duration,
    tls: Option<TlsConnector>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(ConnectError, "{cause}")
}

impl Dialer {
    pub fn new(options: Options) -> Result<Self> {
        let address = Address::parse(&options.url, options.tls.is_some())?;
        for (name, text) in
            [("client_id", &options.client_id), ("username", &options.username), ("share", &options.share)]
        {
            if let Some(fault) = text.as_deref().and_then(topic::string_fault) {
                bail!(InvalidInput, "invalid {name}: {fault}");
            }
        }
        if let Some(group) =
            options.share.as_ref().filter(|group| group.is_empty() || group.contains(['/', '+', '#']))
        {
            bail!(
                InvalidInput,
                "invalid share group {}: it needs a name without '/', '+' or '#'",
                quoted(group)
            );
        }
        Ok(Self {
            tls: address.secure.then(|| options.tls.clone().unwrap_or_default().connector()).transpose()?,
            session_expiry: clock::duration(&options.session_expiry)?
                .as_secs()
                .try_into()
                .unwrap_or(u32::MAX),
            timeout: clock::seconds(options.timeout),
            address,
            options,
        })
    }

    /// Tries MQTT 5, and then 3.1.1 if the broker would not speak 5, unless `protocol` settles it.
    pub async fn connect(
        &self,
        client_id: &str,
        persistent: bool,
        protocol: Option<Protocol>,
    ) -> Result<Connection> {
        let hello = Hello {
            client_id,
            username: self.options.username.as_deref().or(self.address.username.as_deref()),
            password: self.options.password.as_deref().or(self.address.password.as_deref()),
            keep_alive: self.options.keep_alive,
            session_expiry: persistent.then_some(self.session_expiry),
        };
        let attempts = async {
            match greet(self.open().await?, &hello, protocol.unwrap_or_default()).await {
                Err((error, true)) if protocol.is_none() => {
                    let stream = self.open().await?;
                    greet(stream, &hello, Protocol::V3)
                        .await
                        .map_err(|(second, _)| if second.kind == Kind::InvalidInput { error } else { second })
                }
                outcome => outcome.map_err(|(error, _)| error),
            }
        };
        let outcome = tokio::time::timeout(self.timeout, attempts).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(failed(format_args!("no answer within {:?}", self.timeout))));
        outcome.map_err(|error| error.context(format_args!("cannot connect to {}", self.address.url())))
    }

    async fn open(&self) -> Result<Box<dyn Stream>> {
        let Address { host, port, resource, .. } = &self.address;
        let socket = TcpStream::connect((host.as_str(), *port)).await.map_err(failed)?;
        socket.set_nodelay(true).map_err(failed)?;
        let mut stream: Box<dyn Stream> = Box::new(socket);
        if let Some(tls) = &self.tls {
            let secured = tls.connect(host.clone().try_into().map_err(failed)?, stream).await;
            stream = Box::new(secured.map_err(|cause| failed(cause).context("TLS failed"))?);
        }
        if let Some(resource) = resource {
            let mut request = format!("ws://{}{resource}", self.address.host_and_port())
                .into_client_request()
                .map_err(failed)?;
            request.headers_mut().insert("Sec-WebSocket-Protocol", HeaderValue::from_static("mqtt"));
            let config =
                WebSocketConfig::default().max_frame_size(Some(257 << 20)).max_message_size(Some(257 << 20));
            let opened =
                async_tungstenite::tokio::client_async_with_config(request, stream, Some(config)).await;
            let (websocket, _) =
                opened.map_err(|cause| failed(cause).context("the WebSocket handshake failed"))?;
            stream = Box::new(rumqttc_core::WsAdapter::new(websocket));
        }
        Ok(stream)
    }
}

/// An error comes with whether the protocol version may be its cause.
async fn greet(
    stream: Box<dyn Stream>,
    hello: &Hello<'_>,
    protocol: Protocol,
) -> Result<Connection, (Error, bool)> {
    let mut connection =
        Connection { stream, incoming: BytesMut::new(), resumed: false, limits: Limits::new(protocol) };
    let mut wire = Wire::new(connection.limits);
    wire.hello(hello).map_err(|error| (error, false))?;
    match connection.exchange(&wire).await {
        Ok(Packet::Accepted { resumed, limits }) => {
            Ok(Connection { resumed: resumed && hello.session_expiry.is_some(), limits, ..connection })
        }
        Ok(Packet::Rejected { reason, for_version }) => {
            let hint =
                if reason.starts_with("not authorized") { "; check the username and password" } else { "" };
            Err((failed(format_args!("the broker refused the connection: {reason}{hint}")), for_version))
        }
        Ok(_) => Err((failed("the answer was no CONNACK"), false)),
        Err(error) => Err((error, true)),
    }
}

impl Connection {
    /// Sends, and waits for one packet.
    pub async fn exchange(&mut self, wire: &Wire) -> Result<Packet> {
        self.stream.write_all(&wire.bytes).await.map_err(failed)?;
        self.stream.flush().await.map_err(failed)?;
        loop {
            if self.incoming.first().is_some_and(|kind| ![0x20, 0xD0, 0xE0].contains(kind)) {
                return Err(failed("the answer was not MQTT; check the port and the scheme"));
            } else if let Some(packet) = wire::read(self.limits.protocol, &mut self.incoming)? {
                return Ok(packet);
            } else if self.stream.read_buf(&mut self.incoming).await.map_err(failed)? == 0 {
                return Err(failed(
                    "the connection was closed without an answer; check the port and the scheme",
                ));
            }
        }
    }
}
