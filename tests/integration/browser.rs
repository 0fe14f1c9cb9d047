//! A headless Chromium of a test's own, driven through WebDriver.

use std::process::{Child, Command, Stdio};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::server::{TIMEOUT, wait_until};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    driver: Child,
    /// The address of the WebDriver session.
    url: String,
    _home: TempDir,
}

fn is_root() -> bool {
    Command::new("id").arg("-u").output().unwrap().stdout == b"0\n"
}

impl Browser {
    pub fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let log = home.path().join("log");
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").stdout(std::fs::File::create(&log).unwrap()).stderr(Stdio::null());
        let driver = command.spawn().expect("chromedriver should be on the PATH");
        let mut browser = Self { driver, url: String::new(), _home: home };
        let port = || {
            let text = std::fs::read_to_string(&log).ok()?;
            text.split_once("successfully on port ")?.1.split_once('.')?.0.parse::<u16>().ok()
        };
        wait_until("chromedriver listens", || port().is_some());
        browser.url = format!("http://127.0.0.1:{}/session", port().unwrap());
        let flags: Vec<_> = FLAGS.into_iter().chain(is_root().then_some("--no-sandbox")).collect();
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.resize(1380, 860);
        browser
    }

    fn send(&self, method: &str, path: &str, body: Option<Json>) -> Result<Json, String> {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(TIMEOUT)).build().new_agent();
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let sent = match body {
            Some(body) => agent.run(request.body(body.to_string()).unwrap()),
            None => agent.run(request.body(()).unwrap()),
        };
        let mut response = sent.map_err(|error| error.to_string())?;
        let mut reply: Json = serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap();
        if response.status().is_success() { Ok(reply["value"].take()) } else { Err(reply.to_string()) }
    }

    fn post(&self, path: &str, body: Json) -> Result<Json, String> {
        self.send("POST", path, Some(body))
    }

    pub fn resize(&self, width: u32, height: u32) {
        self.post("/window/rect", json!({"width": width, "height": height})).unwrap();
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Json {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    /// Tries again while the element is not there yet, or has just been redrawn.
    fn on(&self, xpath: &str, act: impl Fn(&str) -> Result<Json, String>) {
        wait_until(&format!("the page has {xpath}"), || {
            let found = self.post("/element", json!({"using": "xpath", "value": xpath}));
            found.and_then(|it| act(&format!("/element/{}", it[ELEMENT].as_str().unwrap()))).is_ok()
        });
    }

    pub fn click(&self, xpath: &str) {
        self.on(xpath, |element| self.post(&format!("{element}/click"), json!({})));
    }

    pub fn press(&self, label: &str) {
        self.click(&format!("//*[self::button or self::a][normalize-space() = '{label}']"));
    }

    /// Into the control that has this label.
    pub fn write(&self, label: &str, text: &str) {
        self.on(&format!("//*[@aria-label = '{label}'] | //label[span = '{label}']/input"), |element| {
            self.post(&format!("{element}/clear"), json!({}))?;
            self.post(&format!("{element}/value"), json!({"text": text}))
        });
    }

    pub fn confirm(&self) {
        self.post("/alert/accept", json!({})).unwrap();
    }

    pub fn wait_for(&self, text: &str) {
        let started = std::time::Instant::now();
        loop {
            let page = self.evaluate("document.body.textContent");
            if page.as_str().unwrap().contains(text) {
                return;
            }
            assert!(started.elapsed() < TIMEOUT, "{text:?} is not on the page: {page}");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }

    /// Uncaught errors, and whatever the page's security policy blocked.
    pub fn script_errors(&self) -> Vec<Json> {
        let entries = self.post("/se/log", json!({"type": "browser"})).unwrap();
        entries.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }

    /// Saved in the folder that `SCREENSHOTS` names, if it is set.
    pub fn screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else { return };
        let image = STANDARD.decode(self.send("GET", "/screenshot", None).unwrap().as_str().unwrap()).unwrap();
        std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), image).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.send("DELETE", "", None);
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}
