//! The page over bare HTTP, for what a browser would never send.

use reqwest::header::{COOKIE, HeaderMap, SET_COOKIE};
use reqwest::{RequestBuilder, redirect};
use saltward_proto::tls;

use crate::{Server, free_port};

/// For server.toml.
pub fn page_settings() -> String {
    format!("web-listen = '127.0.0.1:{}'\n", free_port())
}

pub struct Page {
    pub origin: String,
    pub cookie: String,
    pub form_token: String,
    client: reqwest::Client,
    runtime: tokio::runtime::Runtime,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Page {
    /// With no session.
    pub fn of(server: &Server) -> Self {
        let link = server.json("web")["url"].as_str().unwrap().to_owned();
        let client =
            reqwest::Client::builder().tls_backend_preconfigured(tls::client_config(&[], None).unwrap());
        Self {
            origin: link.split_once("/sign-in").unwrap().0.to_owned(),
            cookie: String::new(),
            form_token: String::new(),
            client: client.no_proxy().redirect(redirect::Policy::none()).build().unwrap(),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
        }
    }

    #[track_caller]
    pub fn signed_in(server: &Server, credential: &str) -> Self {
        let page = Self::of(server);
        let reply = page.post("/sign-in", &[("credential", credential)]);
        page.with_session_of(&reply)
    }

    #[track_caller]
    pub fn with_session_of(mut self, reply: &Reply) -> Self {
        assert_eq!(reply.status, 303, "{}", reply.text);
        self.cookie = reply.headers[SET_COOKIE].to_str().unwrap().split(';').next().unwrap().to_owned();
        self.form_token = self.get("/tokens").after(r#"name="form-token" value=""#).unwrap_or_default();
        self
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send(self.request("GET", path))
    }

    /// With the session's own form token.
    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        self.send(self.form(path, &[fields, &[("form-token", &self.form_token)]].concat()))
    }

    pub fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        self.request("POST", path).body(serde_urlencoded::to_string(fields).unwrap())
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let url = format!("{}{}", self.origin, path.trim_start_matches(&self.origin));
        self.client.request(method.parse().unwrap(), url).header(COOKIE, &self.cookie)
    }

    pub fn send(&self, request: RequestBuilder) -> Reply {
        self.runtime.block_on(async {
            let response = request.send().await.unwrap();
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Reply { status, headers, text: response.text().await.unwrap() }
        })
    }
}

impl Reply {
    /// The rest of each attribute that follows `start`.
    pub fn all_after(&self, start: &str) -> Vec<String> {
        self.text
            .split(start)
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap().replace("&#38;", "&"))
            .collect()
    }

    pub fn after(&self, start: &str) -> Option<String> {
        self.all_after(start).into_iter().next()
    }

    /// The ids that it links to, in order.
    pub fn ids(&self) -> Vec<String> {
        self.all_after(r#"href="/machine?id="#)
    }
}
