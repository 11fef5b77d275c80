//! Requests to a deployment, at whichever of its servers answers.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use saltward_base::{Failure, Kind, Result};
use saltward_proto::messages::{ErrorReply, Request};
use saltward_proto::tls::Identity;
use saltward_proto::{Address, Contact, Secret, tls};
use saltward_salt::KeyPair;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a server may take to answer. It is busiest when a whole fleet enrols at once.
const REPLY_TIMEOUT: Duration = Duration::from_secs(45);

pub struct Client {
    http: reqwest::Client,
    contact: Contact,
    /// The server that answered last, and is asked first.
    preferred: AtomicUsize,
    keeps_connections: AtomicBool,
    bearer: Option<Secret>,
}

impl Client {
    /// A provisioner has no `key`.
    pub fn new(contact: &Contact, key: Option<&KeyPair>) -> Result<Self> {
        Self::as_identity(contact, key.map(KeyPair::tls_identity).transpose()?.as_ref())
    }

    pub fn as_identity(contact: &Contact, identity: Option<&Identity>) -> Result<Self> {
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(&contact.pins, identity)?)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REPLY_TIMEOUT)
            .pool_idle_timeout(None)
            .user_agent(concat!("saltward-agent/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| Kind::Failed.because("internal", Failure::root_cause(&error)))?;
        let (preferred, keeps_connections) = (0.into(), true.into());
        Ok(Self { http, contact: contact.clone(), preferred, keeps_connections, bearer: None })
    }

    /// Sends `credential` in the head of each request.
    pub fn bearing(self, credential: Secret) -> Self {
        Self { bearer: Some(credential), ..self }
    }

    /// If not, each connection ends with its next answer.
    pub fn keep_connections(&self, keep: bool) {
        self.keeps_connections.store(keep, Ordering::Relaxed);
    }

    pub fn server(&self) -> Option<&Address> {
        self.contact.servers.get(self.preferred.load(Ordering::Relaxed))
    }

    /// The addresses and pins that the server sent. The address that works from here is always kept.
    pub fn updated_contact(&self, received: Contact) -> Contact {
        let mut contact = if received.is_usable() { received } else { self.contact.clone() };
        if let Some(server) = self.server().filter(|server| !contact.servers.contains(server)) {
            contact.servers.push(server.clone());
        }
        contact
    }

    pub async fn send<R: Request>(&self, request: &R) -> Result<R::Reply> {
        Ok(self.send_and_locate(request).await?.0)
    }

    /// Also returns the address that answered.
    pub async fn send_and_locate<R: Request>(&self, request: &R) -> Result<(R::Reply, Option<SocketAddr>)> {
        let servers = self.contact.servers.iter().enumerate().cycle();
        let mut failure: Option<Failure> = None;
        for (index, server) in
            servers.skip(self.preferred.load(Ordering::Relaxed)).take(self.contact.servers.len())
        {
            match self.send_to(server, request).await {
                // Report "unreachable" rather than "wrong-pin": that server may still come up, so a retry can
                // help.
                Err(latest) if latest.kind == Kind::Unreachable => failure = Some(latest),
                Err(latest) if latest.code == "wrong-pin" => failure = failure.or(Some(latest)),
                result => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return result;
                }
            }
        }
        Err(failure.unwrap_or_else(crate::state::not_enrolled))
    }

    async fn send_to<R: Request>(
        &self,
        server: &Address,
        request: &R,
    ) -> Result<(R::Reply, Option<SocketAddr>)> {
        let exchange = async || {
            let mut post = self.http.post(format!("https://{server}{}", R::PATH)).json(request);
            if !self.keeps_connections.load(Ordering::Relaxed) {
                post = post.header(reqwest::header::CONNECTION, "close");
            }
            let response =
                self.bearer.iter().fold(post, |post, it| post.bearer_auth(it.expose())).send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.remote_addr(), response.bytes().await?))
        };
        let result = match exchange().await {
            // A server may close a kept connection just as it is used. Every request is safe to repeat.
            Err(error) if !error.is_connect() && !error.is_timeout() => exchange().await,
            result => result,
        };
        let (status, address, body) = result.map_err(|error| explain(server, &error))?;
        let reply = if status.is_success() {
            serde_json::from_slice(&body).map(|reply| Ok((reply, address)))
        } else {
            serde_json::from_slice(&body).map(|ErrorReply { error }| Err(error))
        };
        let unreadable = || {
            Kind::Failed
                .because("bad-reply", format_args!("{server} answered {status} with something unreadable"))
        };
        reply.map_err(|_| unreadable())?.map_err(|failure: Failure| match failure.kind {
            Kind::Failed | Kind::Config => Failure {
                kind: Kind::Failed,
                message: format!("on the master: {}", failure.message),
                ..failure
            },
            _ => failure,
        })
    }
}

fn explain(server: &Address, error: &reqwest::Error) -> Failure {
    if tls::is_wrong_pin(error) {
        return Kind::Refused
            .because("wrong-pin", format_args!("the server at {server} does not hold the key that the token pins, so nothing was sent"))
            .next("If that server was rebuilt, enrol with a new token from it. If not, something is impersonating it.");
    }
    Kind::Unreachable
        .because("unreachable", format_args!("cannot reach {server}: {}", Failure::root_cause(error)))
        .next("Check that saltward serve is running there, and that this machine can reach that port.")
}
