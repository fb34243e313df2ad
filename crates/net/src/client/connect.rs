//! Opens a connection: socket, TLS, WebSocket, and the exchange of CONNECT and CONNACK.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_tungstenite::tungstenite::client::IntoClientRequest;
use async_tungstenite::tungstenite::http::HeaderValue;
use async_tungstenite::tungstenite::protocol::WebSocketConfig;
use bytes::BytesMut;
use model::error::{Error, Kind, Result, error};
use session::codec::{Connect, Encoder, Packet, decode};
use session::{Attempt, ConnAck, NoConnAck, Protocol, VersionChoice};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{RwLock, oneshot};
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::options::ClientOptions;
use super::socket::Socket;
use super::tls::{self, Connector};

const CONNACK: u8 = 0x20;
const DISCONNECT: u8 = 0xE0;
/// How long a broker may take to hang up after a DISCONNECT.
const HANG_UP: Duration = Duration::from_millis(200);
/// How long a CONNECT that nobody waits for any more may take to be answered.
const ABANDONED_CONNECT: Duration = Duration::from_secs(1);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Transport {
    pub stream: Box<dyn Stream>,
    /// What has been read and not yet decoded.
    pub incoming: BytesMut,
    pub encoder: Encoder,
}

pub struct Dialer {
    pub options: ClientOptions,
    pub address: Address,
    /// In seconds.
    pub session_expiry: u32,
    pub timeout: Duration,
    /// What an `IdTrial` has shown.
    pub keeps_ids_apart: OnceLock<bool>,
    tls: Option<Connector>,
    /// Each CONNECT that is under way holds it for reading.
    greetings: Arc<RwLock<()>>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(ConnectError, "{cause}")
}

impl Dialer {
    pub fn new(options: ClientOptions) -> Result<Self> {
        let address = Address::parse(&options.url, options.tls.is_some())?;
        options.check()?;
        Ok(Self {
            tls: address.secure.then(|| options.tls.clone().unwrap_or_default().connector()).transpose()?,
            session_expiry: options.session_expiry.as_secs().try_into().unwrap_or(u32::MAX),
            timeout: options.timeout,
            keeps_ids_apart: OnceLock::new(),
            greetings: Arc::default(),
            address,
            options,
        })
    }

    pub fn has_login(&self) -> bool {
        self.packet("", false).username.is_some()
            || self.options.tls.as_ref().is_some_and(|tls| tls.cert.is_some())
    }

    /// A CONNECT with our login, and without the will.
    pub fn packet<'a>(&'a self, client_id: &'a str, is_persistent: bool) -> Connect<'a> {
        Connect {
            client_id,
            username: self.options.username.as_deref().or(self.address.username.as_deref()),
            password: self.options.password.as_deref().or(self.address.password.as_deref()),
            keep_alive: self.options.keep_alive,
            session_expiry: is_persistent.then_some(self.session_expiry),
            will: None,
        }
    }

    pub async fn connect_with(&self, packet: &Connect<'_>, protocol: Protocol) -> Result<Transport> {
        self.connect(packet, &mut VersionChoice::new(Some(protocol), self.timeout), || {}).await
    }

    /// `before_connect` runs before each CONNECT that is sent.
    pub async fn connect(
        &self,
        packet: &Connect<'_>,
        versions: &mut VersionChoice,
        before_connect: impl Fn(),
    ) -> Result<Transport> {
        let attempts = async {
            let (mut attempt, mut earlier) = (versions.first_attempt(), None);
            let mut has_session = true;
            loop {
                let stream = timeout(self.timeout, self.open()).await.map_err(|_| self.silence())??;
                before_connect();
                let sent_at = Instant::now();
                attempt = match self.greet(stream, packet, attempt).await {
                    Ok(mut connection) => {
                        // Our own earlier attempt may have created the session that this one finds.
                        has_session &= connection.encoder.connack.session_present;
                        connection.encoder.connack.session_present = has_session;
                        let Some(next) = versions.accepted(attempt.protocol, sent_at.elapsed()) else {
                            return Ok(connection);
                        };
                        connection.close().await;
                        next
                    }
                    // What 3.1.1 cannot express is not why MQTT 5 failed.
                    Err((error, _)) if error.kind == Kind::InvalidInput => {
                        return Err(earlier.unwrap_or(error));
                    }
                    Err((error, failure)) => {
                        earlier = Some(error.clone());
                        failure.and_then(|failure| versions.failed(failure)).ok_or(error)?
                    }
                };
            }
        };
        attempts
            .await
            .map_err(|error| error.context(format_args!("cannot connect to {}", self.address.url())))
    }

    fn silence(&self) -> Error {
        failed(format_args!("no answer within {:?}", self.timeout))
    }

    async fn open(&self) -> Result<Box<dyn Stream>> {
        let Address { host, port, resource, .. } = &self.address;
        let socket = Socket::connect(host, *port).await.map_err(failed)?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => Box::new(tls.connect(host, socket).await?),
            None => Box::new(socket),
        };
        let Some(resource) = resource else { return Ok(stream) };
        let url = format!("ws://{}{resource}", self.address.host_and_port());
        let mut request = url.into_client_request().map_err(failed)?;
        request.headers_mut().insert("Sec-WebSocket-Protocol", HeaderValue::from_static("mqtt"));
        let config =
            WebSocketConfig::default().max_frame_size(Some(257 << 20)).max_message_size(Some(257 << 20));
        let opened = async_tungstenite::tokio::client_async_with_config(request, stream, Some(config)).await;
        let (websocket, _) =
            opened.map_err(|cause| failed(cause).context("the WebSocket handshake failed"))?;
        Ok(Box::new(rumqttc_core::WsAdapter::new(websocket)))
    }

    /// Sends the CONNECT and reads its answer, also if this is cancelled. If Mosquitto finds the socket closed as it
    /// resumes a session, it fails to resend its PUBRELs, and later publishes those messages again.
    async fn exchange(&self, mut connection: Transport, wait: Duration) -> Result<(Packet, Transport)> {
        let (greeting, (mut sender, answer)) =
            (self.greetings.clone().read_owned().await, oneshot::channel());
        tokio::spawn(async move {
            let abandoned = async {
                sender.closed().await;
                sleep(ABANDONED_CONNECT).await;
            };
            let packet = tokio::select! {
                packet = connection.read_connack() => packet,
                () = sleep(wait) => return,
                () = abandoned => return,
            };
            if let Err(Ok((_, unwanted))) = sender.send(packet.map(|packet| (packet, connection))) {
                unwanted.close().await;
            }
            drop(greeting);
        });
        answer.await.unwrap_or_else(|_| Err(self.silence()))
    }

    /// Returns once no CONNECT is under way.
    pub async fn settle(&self) {
        drop(self.greetings.write().await);
    }

    /// An error comes with a `NoConnAck` if the protocol version may be its cause.
    async fn greet(
        &self,
        stream: Box<dyn Stream>,
        packet: &Connect<'_>,
        attempt: Attempt,
    ) -> Result<Transport, (Error, Option<NoConnAck>)> {
        let encoder = Encoder::new(ConnAck::new(attempt.protocol, false));
        let mut connection = Transport { stream, incoming: BytesMut::new(), encoder };
        connection.encoder.connect(packet).map_err(|error| (error, None))?;
        let answer = self.exchange(connection, attempt.wait).await;
        let (answer, connection) = answer.map_err(|error| (error, Some(NoConnAck::Unanswered)))?;
        match answer {
            Packet::ConnAck(connack) => Ok(Transport { encoder: Encoder::new(connack), ..connection }),
            Packet::Refusal { reason, is_for_version } => Err((
                failed(format_args!("the broker refused the connection: {reason}")),
                is_for_version.then_some(NoConnAck::VersionRefused),
            )),
            Packet::Disconnect { reason, .. } => {
                Err((failed(format_args!("the broker disconnected: {reason}")), None))
            }
            _ => Err((failed("the answer was no CONNACK"), None)),
        }
    }
}

impl Transport {
    pub async fn flush(&mut self) -> Result<()> {
        let written = self.stream.write_all_buf(&mut self.encoder.bytes).await;
        written.and(self.stream.flush().await).map_err(|cause| failed(tls::describe(&cause)))
    }

    /// Whether anything came, and not the end of the connection.
    async fn read_more(&mut self) -> Result<bool> {
        self.incoming.reserve(self.incoming.len().max(1 << 14));
        self.stream
            .read_buf(&mut self.incoming)
            .await
            .map(|count| count > 0)
            .map_err(|cause| failed(tls::describe(&cause)))
    }

    /// Loses nothing if it is cancelled.
    pub async fn read_packet(&mut self) -> Result<Packet> {
        loop {
            if let Some(packet) = decode(self.encoder.connack.protocol, &mut self.incoming)? {
                return Ok(packet);
            } else if !self.read_more().await? {
                return Err(failed("the broker closed the connection"));
            }
        }
    }

    async fn read_connack(&mut self) -> Result<Packet> {
        self.flush().await?;
        if !self.read_more().await? {
            return Err(failed("the connection was closed without an answer; check the port and the scheme"));
        } else if ![CONNACK, DISCONNECT].contains(&self.incoming[0]) {
            return Err(failed("the answer was not MQTT; check the port and the scheme"));
        }
        self.read_packet().await
    }

    /// Waits briefly for the broker to hang up, which shows that it has read the DISCONNECT.
    pub async fn close(mut self) {
        self.encoder.disconnect();
        let closing = async {
            self.flush().await.ok();
            self.stream.shutdown().await.ok();
            while self.read_packet().await.is_ok() {}
        };
        timeout(HANG_UP, closing).await.ok();
    }
}
