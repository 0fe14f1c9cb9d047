//! A headless Chromium of a test's own, driven through WebDriver.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::server::{Server, TIMEOUT, wait_until};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
/// Ctrl+A and Backspace, in WebDriver's codes. Its command `clear` fires no `input` event.
const ERASE_KEYS: &str = "\u{e009}a\u{e000}\u{e003}";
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
    /// Holds the driver's log, and what is downloaded.
    home: TempDir,
}

/// Why a WebDriver command failed.
#[derive(Debug, thiserror::Error)]
enum DriverError {
    #[error("chromedriver does not answer: {0}")]
    Unreachable(#[from] ureq::Error),
    #[error("chromedriver refused: {0}")]
    Refused(Json),
}

fn is_root() -> bool {
    Command::new("id").arg("-u").output().unwrap().stdout == b"0\n"
}

/// The XPath of the control that has this label.
fn control(label: &str) -> String {
    format!(
        "//*[@aria-label = '{label}'] | //label[span = '{label}']//*[self::input or self::select or self::textarea]"
    )
}

impl Browser {
    /// A browser on the server's console.
    pub fn visit(server: &Server) -> Self {
        let browser = Self::start();
        browser.open(&format!("http://127.0.0.1:{}/ui", server.http_port));
        browser
    }

    pub fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let log = home.path().join("log");
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").stdout(std::fs::File::create(&log).unwrap()).stderr(Stdio::null());
        let driver = command.spawn().expect("chromedriver should be on the PATH");
        let mut browser = Self { driver, url: String::new(), home };
        let port = || {
            let text = std::fs::read_to_string(&log).ok()?;
            text.split_once("successfully on port ")?.1.split_once('.')?.0.parse::<u16>().ok()
        };
        wait_until("chromedriver listens", || port().is_some());
        browser.url = format!("http://127.0.0.1:{}/session", port().unwrap());
        let flags: Vec<_> = FLAGS.into_iter().chain(is_root().then_some("--no-sandbox")).collect();
        let options = json!({"args": flags, "prefs": {"download.default_directory": browser.home.path()}});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.resize(1380, 860);
        browser
    }

    fn send(&self, method: &str, path: &str, body: Option<Json>) -> Result<Json, DriverError> {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(TIMEOUT)).build().new_agent();
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let sent = match body {
            Some(body) => agent.run(request.body(body.to_string()).unwrap()),
            None => agent.run(request.body(()).unwrap()),
        };
        let mut response = sent?;
        let mut reply: Json = serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap();
        if response.status().is_success() { Ok(reply["value"].take()) } else { Err(DriverError::Refused(reply)) }
    }

    fn post(&self, path: &str, body: Json) -> Result<Json, DriverError> {
        self.send("POST", path, Some(body))
    }

    pub fn resize(&self, width: u32, height: u32) {
        self.post("/window/rect", json!({"width": width, "height": height})).unwrap();
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).unwrap();
    }

    /// Moves to a page of the console, such as `tables?name=assets`.
    pub fn go(&self, page: &str) {
        self.evaluate(&format!("location.hash = {}", json!(format!("#/{page}"))));
    }

    pub fn reload(&self) {
        self.post("/refresh", json!({})).unwrap();
    }

    /// Later commands go to the new tab.
    pub fn new_tab(&self) {
        let tab = self.post("/window/new", json!({"type": "tab"})).unwrap();
        self.post("/window", json!({"handle": tab["handle"]})).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Json {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    /// Acts on the first element that allows it, which one behind a dialog does not. Tries again while there is none.
    fn on(&self, xpath: &str, act: impl Fn(&str) -> Result<Json, DriverError>) {
        self.wait(&format!("a usable {xpath}"), || {
            let found = self.post("/elements", json!({"using": "xpath", "value": xpath})).unwrap_or_default();
            let mut ids = found.as_array().into_iter().flatten().filter_map(|element| element[ELEMENT].as_str());
            ids.any(|id| act(&format!("/element/{id}")).is_ok())
        });
    }

    /// Fails with the page's text, which mostly tells why.
    fn wait(&self, what: &str, mut is_done: impl FnMut() -> bool) {
        let started = std::time::Instant::now();
        while !is_done() {
            assert!(started.elapsed() < TIMEOUT, "gave up waiting for {what} on the page: {:.4000}", self.text());
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }

    pub fn click(&self, xpath: &str) {
        self.on(xpath, |element| self.post(&format!("{element}/click"), json!({})));
    }

    pub fn press(&self, label: &str) {
        self.click(&format!("//*[self::button or self::a][normalize-space() = '{label}']"));
    }

    /// Replaces the text of the control that has this label. Of a list, it chooses the option with this text.
    pub fn write(&self, label: &str, text: &str) {
        self.on(&control(label), |element| {
            if self.send("GET", &format!("{element}/name"), None)? != "select" {
                return self.post(&format!("{element}/value"), json!({"text": format!("{ERASE_KEYS}{text}")}));
            }
            let wanted = json!({"using": "xpath", "value": format!(".//option[. = '{text}' or @value = '{text}']")});
            let option = self.post(&format!("{element}/element"), wanted)?;
            self.post(&format!("/element/{}/click", option[ELEMENT].as_str().unwrap()), json!({}))
        });
    }

    /// Types into whatever has the focus.
    pub fn keys(&self, text: &str) {
        let element = self.send("GET", "/element/active", None).unwrap();
        self.post(&format!("/element/{}/value", element[ELEMENT].as_str().unwrap()), json!({"text": text})).unwrap();
    }

    pub fn upload(&self, label: &str, file: &Path) {
        self.on(&control(label), |element| self.post(&format!("{element}/value"), json!({"text": file})));
    }

    /// Waits for a download, and gives its text.
    pub fn downloaded(&self, name: &str) -> String {
        let read = || std::fs::read_to_string(self.home.path().join(name)).unwrap_or_default();
        self.wait(&format!("the download {name}"), || !read().is_empty());
        read()
    }

    pub fn clipboard(&self) -> Json {
        self.post("/permissions", json!({"descriptor": {"name": "clipboard-read"}, "state": "granted"})).unwrap();
        self.evaluate("navigator.clipboard.readText()")
    }

    pub fn text(&self) -> String {
        self.evaluate("document.body.textContent").as_str().unwrap().to_owned()
    }

    pub fn wait_for(&self, text: &str) {
        self.wait(&format!("{text:?}"), || self.text().contains(text));
    }

    pub fn wait_for_absence(&self, text: &str) {
        self.wait(&format!("the end of {text:?}"), || !self.text().contains(text));
    }

    pub fn wait_until_true(&self, expression: &str) {
        self.wait(expression, || self.evaluate(expression) == true);
    }

    /// Also checks that no text of a user's became an image.
    pub fn assert_no_script_errors(&self) {
        assert_eq!(self.evaluate("document.querySelectorAll('main img, dialog img').length"), 0);
        assert_eq!(self.script_errors(), Vec::<Json>::new());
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
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), image).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.send("DELETE", "", None);
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}
