//! Real Chromium, by WebDriver. It can reach nothing but loopback.

use std::net::TcpStream;

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use saltward_proto::tls;
use saltward_tests::{Process, Sandbox, Site, free_port, is_root, run, skip, wait_until};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server";

pub const WIDE: u32 = 1280;
pub const PHONE: u32 = 360;

pub struct Browser {
    client: Client,
    runtime: Runtime,
    /// For the commands that only Chromium's driver has.
    http: reqwest::Client,
    port: u16,
    _driver: Process,
}

fn path_to(label: &str) -> String {
    format!("//*[self::a or self::button][normalize-space() = '{label}']")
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
        let http =
            reqwest::Client::builder().tls_backend_preconfigured(tls::client_config(&[], None).unwrap());
        Some(Self { client, runtime, http: http.no_proxy().build().unwrap(), port, _driver })
    }

    pub fn open(&self, url: &str) {
        self.runtime.block_on(self.client.goto(url)).unwrap();
    }

    /// As alice, by a link. Returns the page's origin.
    pub fn sign_in(&self, site: &Site, role: &str) -> String {
        let link = site.server.run_with(&site.server.operator("alice", role), "web").stdout;
        self.open(link.trim());
        self.shows("signs you in as alice").follow("Sign in").shows("Needs you now");
        link.split_once("/sign-in").unwrap().0.to_owned()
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
        self.until_next_screen(|| self.click(Locator::XPath(&path_to(label))))
    }

    /// The middle of the first link or button with that text, once it takes clicks.
    #[track_caller]
    pub fn place_of(&self, label: &str) -> [f64; 2] {
        self.wait_for_buttons();
        self.place_now(label)
    }

    /// The middle of the first link or button with that text, whether or not it takes clicks yet.
    #[track_caller]
    pub fn place_now(&self, label: &str) -> [f64; 2] {
        let middle = self.evaluate(&format!(
            "(box => [box.x + box.width / 2, box.y + box.height / 2])\
             (document.evaluate({:?}, document).iterateNext().getBoundingClientRect())",
            path_to(label)
        ));
        serde_json::from_value(middle).unwrap()
    }

    /// Clicks whatever is there. `count` is 2 for what the system takes for the second click of a double click.
    pub fn click_at(&self, [x, y]: [f64; 2], count: u8) {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": count });
            self.dev_tools("Input.dispatchMouseEvent", event);
        }
    }

    /// Stops or starts the clock of animations, for this screen and those that follow.
    pub fn run_animations(&self, should_run: bool) {
        self.dev_tools("Animation.enable", json!({}));
        self.dev_tools("Animation.setPlaybackRate", json!({ "playbackRate": u8::from(should_run) }));
    }

    /// A button takes no click while its screen is new.
    fn wait_for_buttons(&self) {
        let are_ready = "[...document.querySelectorAll('button')].every(it => !it.getAnimations().length)";
        wait_until("the buttons to take clicks", || self.evaluate(are_ready) == true);
    }

    fn dev_tools(&self, command: &str, parameters: Value) {
        self.runtime.block_on(async {
            let session = self.client.session_id().await.unwrap().unwrap();
            let url = format!("http://127.0.0.1:{}/session/{session}/goog/cdp/execute", self.port);
            let request = self.http.post(url).json(&json!({ "cmd": command, "params": parameters }));
            let reply = request.send().await.unwrap();
            assert!(reply.status().is_success(), "{command}: {:?}", reply.text().await);
        });
    }

    #[track_caller]
    pub fn click(&self, what: Locator) {
        // Not to wait for each button, their time is made to run out.
        self.evaluate("document.querySelectorAll('button').forEach(it => it.getAnimations()[0]?.finish())");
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
