//! Real Chromium, by WebDriver. It can reach nothing but loopback.

use std::net::TcpStream;

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use saltward_tests::{Process, Sandbox, free_port, is_root, run, skip, wait_until};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server";

pub const WIDE: u32 = 1280;
pub const PHONE: u32 = 360;

pub struct Browser {
    client: Client,
    runtime: Runtime,
    _driver: Process,
}

impl Browser {
    /// `None` means that the calling test is skipped.
    #[track_caller]
    pub fn start(sandbox: &Sandbox, width: u32) -> Option<Self> {
        if run(sandbox.command("sh").args(["-c", "command -v chromedriver"])).code != Some(0) {
            skip("chromedriver is missing; on Debian, install chromium-driver");
            return None;
        }
        let (port, home) = (free_port(), sandbox.new_dir("browser"));
        let mut driver = sandbox.command("chromedriver");
        let _driver = Process::daemon(
            driver.arg(format!("--port={port}")).env("TMPDIR", &home),
            &sandbox.log(&home, "chromedriver"),
        );
        wait_until("chromedriver", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let mut flags = Vec::from_iter(FLAGS.split_whitespace());
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        flags.extend(is_root().then_some("--no-sandbox"));
        let screen =
            json!({ "deviceMetrics": { "width": width, "height": 900, "mobile": false, "touch": false } });
        let options = json!({ "args": flags, "mobileEmulation": screen });
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities([("goog:chromeOptions".to_owned(), options)].into_iter().collect());
        let client = runtime.block_on(builder.connect(&format!("http://127.0.0.1:{port}"))).unwrap();
        Some(Self { client, runtime, _driver })
    }

    pub fn open(&self, url: &str) {
        self.runtime.block_on(self.client.goto(url)).unwrap();
    }

    pub fn url(&self) -> String {
        self.runtime.block_on(self.client.current_url()).unwrap().into()
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.runtime.block_on(self.client.execute(&format!("return {expression}"), Vec::new())).unwrap()
    }

    /// What a person can read.
    pub fn text(&self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        let shown = self.text();
        assert!(shown.contains(text), "expected {text:?} at {}:\n{shown}", self.url());
        self
    }

    /// Clicks the first link or button with that text, and waits for the next screen.
    #[track_caller]
    pub fn follow(&self, label: &str) -> &Self {
        let path = format!("//*[self::a or self::button][normalize-space() = '{label}']");
        self.until_next_screen(|| self.click(Locator::XPath(&path)))
    }

    #[track_caller]
    pub fn click(&self, what: Locator) {
        let clicked = self.runtime.block_on(async { self.client.find(what).await?.click().await });
        assert!(clicked.is_ok(), "{what:?}: {clicked:?}\n{}", self.text());
    }

    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) -> &Self {
        let typed = self.runtime.block_on(async {
            let field = self.client.find(Locator::Css(&format!("[name='{name}']"))).await?;
            field.clear().await.and(field.send_keys(text).await)
        });
        assert!(typed.is_ok(), "{name}: {typed:?}");
        self
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        self.runtime.block_on(async { self.client.active_element().await?.send_keys(keys).await }).unwrap();
    }

    #[track_caller]
    pub fn until_next_screen(&self, cause: impl FnOnce()) -> &Self {
        self.evaluate("window.isOld = true");
        cause();
        let is_new =
            || self.client.execute("return !window.isOld && document.readyState == 'complete'", Vec::new());
        wait_until("the next screen", || self.runtime.block_on(is_new()).is_ok_and(|it| it == true));
        self
    }
}
