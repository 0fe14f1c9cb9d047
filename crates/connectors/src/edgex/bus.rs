//! EdgeX's properties of a message bus, as those of the connector that carries it.
//!
//! Invariant: EdgeX's own files list the options of every kind of bus together, so those of another kind are accepted.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_core::diagnostic::Step;
use brooklet_core::settings::{Props, SettingError, choose};
use serde_json::{Map, Value as Json};

use crate::nats::{NewStream, StreamChoice};

/// The options that are only renamed.
const RENAMED: [(&str, &str); 6] = [
    ("Username", "username"),
    ("Password", "password"),
    ("CaFile", "rootCaPath"),
    ("CertFile", "certificationPath"),
    ("KeyFile", "privateKeyPath"),
    ("SkipCertVerify", "insecureSkipVerify"),
];
/// The options that hold PEM text, whose properties take it in base64.
const PEM_BLOCKS: [(&str, &str); 3] =
    [("CaPEMBlock", "rootCARaw"), ("CertPEMBlock", "certificationRaw"), ("KeyPEMBlock", "privateKeyRaw")];
/// These tune retries, which never end here, or ask for what is done anyway.
const ALWAYS_MET: [&str; 7] = [
    "AutoReconnect",
    "ConnectTimeout",
    "ConnectionPayload",
    "CleanSession",
    "DefaultPubRetryAttempts",
    "ExactlyOnce",
    "RetryOnFailedConnect",
];
const OF_MQTT: [&str; 4] = ["ClientId", "KeepAlive", "Qos", "Retained"];
const OF_NATS: [&str; 8] =
    ["AutoProvision", "CredentialsFile", "Deliver", "Durable", "Format", "NKeySeedFile", "QueueGroup", "Subject"];

/// What the bus is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Reading,
    Writing,
    Connecting,
}

/// The connector under a bus.
pub enum Carrier {
    Mqtt,
    Nats {
        /// `None` stands for core NATS.
        stream: Option<StreamChoice>,
        /// Set by the `Format` json. Otherwise headers hold what an envelope would.
        has_envelope: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BusType {
    Mqtt,
    NatsCore,
    JetStream,
}

/// A message bus, with the properties for its carrier.
pub struct Bus {
    pub carrier: Carrier,
    pub props: Props,
}

impl Bus {
    pub fn take(props: &mut Props, purpose: Use) -> Result<Self, SettingError> {
        let bus_type = take_type(props)?;
        let mut translated = Props::default();
        translated.set("server", take_address(props, bus_type)?.into());

        let mut optional = Props::new(&props.take::<Map<String, Json>>("optional")?.unwrap_or_default());
        for (option, property) in RENAMED {
            translated.set(property, optional.take_or(option, Json::Null)?);
        }
        for (option, property) in PEM_BLOCKS {
            translated.set(property, optional.take::<String>(option)?.map(|pem| BASE64_STANDARD.encode(pem)).into());
        }
        let carrier = match bus_type {
            BusType::Mqtt => translate_mqtt(&mut optional, purpose, &mut translated),
            _ => translate_nats(&mut optional, bus_type, purpose, &mut translated),
        };
        let carrier = carrier.map_err(|error| error.under(Step::members("optional")))?;
        for option in ALWAYS_MET.into_iter().chain(OF_MQTT).chain(OF_NATS) {
            optional.take::<Json>(option)?;
        }
        props.absorb("optional", optional);
        Ok(Self { carrier, props: translated })
    }
}

fn take_type(props: &mut Props) -> Result<BusType, SettingError> {
    let word = props.take_or("type", "mqtt".to_owned())?;
    let protocol = props.peek("protocol").and_then(Json::as_str).unwrap_or_default();
    let is_named = |name: &&str| name.eq_ignore_ascii_case(&word) || name.eq_ignore_ascii_case(protocol);
    if let Some(retired) = ["redis", "zero"].into_iter().find(is_named) {
        let remedy = "run EdgeX with its MQTT or NATS bus, and set `type` to mqtt, nats-core or nats-jetstream";
        return Err(SettingError::about("type", format!("EdgeX's {retired} bus is not supported; {remedy}")));
    }
    let choices = [("mqtt", BusType::Mqtt), ("nats-core", BusType::NatsCore), ("nats-jetstream", BusType::JetStream)];
    choose("type", &word, &choices)
}

fn take_address(props: &mut Props, bus_type: BusType) -> Result<String, SettingError> {
    const SECURE: [(&str, &str); 4] = [("tls", "tls"), ("ssl", "tls"), ("tcps", "tls"), ("mqtts", "tls")];
    let plain: &[(&str, &str)] = match bus_type {
        BusType::Mqtt => &[("tcp", "tcp"), ("mqtt", "tcp"), ("ws", "ws"), ("wss", "wss")],
        _ => &[("tcp", "nats"), ("nats", "nats")],
    };
    let default_port: u64 = if bus_type == BusType::Mqtt { 1883 } else { 4222 };
    let scheme = props.take_choice("protocol", &[plain, &SECURE[..]].concat())?.unwrap_or(plain[0].1);
    let host = props.take::<String>("host")?.or(props.take("server")?).unwrap_or_else(|| "localhost".to_owned());
    let host = host.trim().trim_start_matches('[').trim_end_matches(']');
    let is_ipv6 = host.parse::<std::net::Ipv6Addr>().is_ok();
    if !is_ipv6 && host.contains(['/', ':', '@', ',', ' ']) {
        let remedy = "give the scheme in `protocol`, the port in `port`, and a login in `optional`";
        return Err(SettingError::about("server", format!("`server` or `host` must be only a host's name; {remedy}")));
    }
    let port = props.take_or("port", default_port)?;
    if !(1..=u64::from(u16::MAX)).contains(&port) {
        return Err(SettingError::about("port", format!("`port` must be from 1 to 65535, not {port}")));
    }
    Ok(if is_ipv6 { format!("{scheme}://[{host}]:{port}") } else { format!("{scheme}://{host}:{port}") })
}

fn translate_mqtt(optional: &mut Props, purpose: Use, translated: &mut Props) -> Result<Carrier, SettingError> {
    translated.set("clientid", optional.take_or("ClientId", Json::Null)?);
    // In EdgeX 0 switches the pings off, and a dead link would then go unnoticed.
    translated.set("keepAliveSeconds", optional.take::<u64>("KeepAlive")?.filter(|&seconds| seconds > 0).into());
    if purpose != Use::Connecting {
        translated.set("qos", optional.take_or::<u64>("Qos", 1)?.into());
    }
    if purpose == Use::Writing {
        translated.set("retained", optional.take::<bool>("Retained")?.into());
    }
    Ok(Carrier::Mqtt)
}

fn translate_nats(
    optional: &mut Props,
    bus_type: BusType,
    purpose: Use,
    translated: &mut Props,
) -> Result<Carrier, SettingError> {
    optional.refuse("NKeySeedFile", "log in with `CredentialsFile`, or with `Username` and `Password`")?;
    translated.set("credentialsPath", optional.take_or("CredentialsFile", Json::Null)?);
    let has_envelope = optional.take_choice("Format", &[("nats", false), ("json", true)])?.unwrap_or(false);
    if purpose == Use::Reading {
        translated.set("group", optional.take_or("QueueGroup", Json::Null)?);
    }
    if bus_type == BusType::NatsCore {
        return Ok(Carrier::Nats { stream: None, has_envelope });
    }
    if purpose == Use::Reading {
        let start = optional.take_choice("Deliver", &[("new", "new"), ("all", "all")])?;
        translated.set("startAt", start.unwrap_or("new").into());
    }
    let new_stream = if optional.take_or("AutoProvision", false)? { Some(take_new_stream(optional)?) } else { None };
    Ok(Carrier::Nats { stream: Some(StreamChoice::BySubject(new_stream)), has_envelope })
}

/// The stream that EdgeX's own services would make, so that it does not matter who is first.
fn take_new_stream(optional: &mut Props) -> Result<NewStream, SettingError> {
    let subject = optional.require::<String>("Subject")?.replace('/', ".").replace('+', "*").replace('#', ">");
    let name = optional.take::<String>("Durable")?.unwrap_or_else(|| {
        let name = subject.replace('.', "_").replace(['*', '>'], "");
        name.strip_suffix('_').unwrap_or(&name).to_owned()
    });
    Ok(NewStream { name, subject })
}
