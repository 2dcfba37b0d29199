//! The flags that say whose settings are meant.

use anyhow::{Result, anyhow, bail, ensure};
use clap::{ArgAction, ArgMatches, Command};
use zooka_admin::{QuotaEntity, QuotaKind, Resource};
use zooka_types::BrokerId;
use zooka_znodes::ConfigEntity;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Topics,
    Brokers,
    BrokerLoggers,
    Users,
    Clients,
    Ips,
}

#[derive(Debug, clap::Args)]
struct Flags {
    /// What kind of thing; users and clients may be given together
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    entity_type: Vec<Kind>,
    /// Its name, once for each type
    #[arg(long, value_name = "NAME")]
    entity_name: Vec<String>,
    /// The default for its type, in place of a name
    #[arg(long, action = ArgAction::Append, num_args = 0, default_missing_value = "")]
    entity_default: Vec<String>,
    /// Short for --entity-type topics --entity-name NAME
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// The same for a broker
    #[arg(long, value_name = "ID")]
    broker: Option<String>,
    /// The same for a broker's loggers
    #[arg(long, value_name = "ID")]
    broker_logger: Option<String>,
    /// The same for a user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The same for a client id
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// The same for an address
    #[arg(long, value_name = "ADDRESS")]
    ip: Option<String>,
    /// Short for --entity-type brokers --entity-default
    #[arg(long)]
    broker_defaults: bool,
    /// The same for users
    #[arg(long)]
    user_defaults: bool,
    /// The same for clients
    #[arg(long)]
    client_defaults: bool,
    /// The same for addresses
    #[arg(long)]
    ip_defaults: bool,
}

/// Names go with types in the order of the command line, which a derived parser forgets.
#[derive(Debug)]
pub struct Entities(Selection);

/// `None` is the default of its kind. A kind past the last name stands for all of that kind.
#[derive(Debug, Clone)]
pub struct Selection {
    kinds: Vec<Kind>,
    names: Vec<Option<String>>,
}

impl clap::Args for Entities {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}

impl clap::FromArgMatches for Entities {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Entities, clap::Error> {
        let flags = Flags::from_arg_matches(matches)?;
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let mut names: Vec<_> =
            places("entity_name").zip(flags.entity_name.into_iter().map(Some)).collect();
        names.extend(places("entity_default").zip(flags.entity_default.iter().map(|_| None)));
        names.sort();
        let names = names.into_iter().map(|(_, name)| name).collect();
        let mut selection = Selection { kinds: flags.entity_type, names };
        let short = [
            (Kind::Topics, flags.topic, false),
            (Kind::Brokers, flags.broker, flags.broker_defaults),
            (Kind::BrokerLoggers, flags.broker_logger, false),
            (Kind::Users, flags.user, flags.user_defaults),
            (Kind::Clients, flags.client, flags.client_defaults),
            (Kind::Ips, flags.ip, flags.ip_defaults),
        ];
        for (kind, name, is_default) in short {
            for name in name.map(Some).into_iter().chain(is_default.then_some(None)) {
                selection.kinds.insert(0, kind);
                selection.names.insert(0, name);
            }
        }
        Ok(Entities(selection))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Entities::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Entities {
    pub fn selection(&self) -> Result<Selection> {
        use Kind::{Clients, Users};
        let Selection { kinds, names } = &self.0;
        ensure!(
            matches!(kinds[..], [_] | [Users, Clients] | [Clients, Users]),
            "name one --entity-type, or users and clients together"
        );
        ensure!(
            names.len() <= kinds.len(),
            "there are more names than types; give each its --entity-type"
        );
        ensure!(
            !names.contains(&Some(String::new())),
            "--entity-name is empty; use --entity-default"
        );
        Ok(self.0.clone())
    }
}

impl Kind {
    pub fn singular(self) -> &'static str {
        ["topic", "broker", "broker-logger", "user", "client", "ip"][self as usize]
    }
}

impl Selection {
    pub fn kind(&self) -> Kind {
        self.kinds[0]
    }

    pub fn name(&self) -> Option<&str> {
        self.names.first()?.as_deref()
    }

    pub fn is_one(&self) -> bool {
        self.names.len() == self.kinds.len()
    }

    /// Of a selection of one. `None` if it has quotas and no settings.
    pub fn resource(&self) -> Result<Option<Resource>> {
        let id = |text: &str| {
            let id = text.trim().parse().ok().and_then(BrokerId::from_wire);
            id.ok_or_else(|| anyhow!("{text:?} is not a broker's id; give its number"))
        };
        Ok(Some(match (self.kind(), self.name()) {
            (Kind::Topics, Some(name)) => Resource::Topic(name.parse()?),
            (Kind::Brokers, Some(name)) => Resource::Broker(id(name)?),
            (Kind::Brokers, None) => Resource::BrokerDefaults,
            (Kind::BrokerLoggers, Some(name)) => Resource::BrokerLoggers(id(name)?),
            (kind @ (Kind::Topics | Kind::BrokerLoggers), None) => {
                bail!("{}s have no default; use --entity-name", kind.singular())
            }
            _ => return Ok(None),
        }))
    }

    /// It has no kinds unless the selection is of quotas.
    pub fn quota_filter(&self) -> (Vec<QuotaKind>, QuotaEntity) {
        let kinds = self.kinds.iter().filter_map(|kind| match kind {
            Kind::Users => Some(QuotaKind::User),
            Kind::Clients => Some(QuotaKind::Client),
            Kind::Ips => Some(QuotaKind::Ip),
            _ => None,
        });
        (kinds.clone().collect(), kinds.zip(self.names.iter().cloned()).collect())
    }

    /// Of a selection of one.
    pub fn znode(&self) -> Result<ConfigEntity> {
        let (_, mut names) = self.quota_filter();
        let parts = [QuotaKind::User, QuotaKind::Client].map(|kind| names.remove(&kind));
        Ok(match (self.resource()?, parts) {
            (Some(Resource::Topic(name)), _) => ConfigEntity::Topic(name),
            (Some(Resource::Broker(id)), _) => ConfigEntity::Broker(Some(id)),
            (Some(Resource::BrokerDefaults), _) => ConfigEntity::Broker(None),
            (Some(Resource::BrokerLoggers(_)), _) => {
                bail!("loggers have no znode; use --bootstrap-server")
            }
            (None, [Some(user), Some(client)]) => ConfigEntity::UserClient(user, client),
            (None, [Some(user), None]) => ConfigEntity::User(user),
            (None, [None, Some(client)]) => ConfigEntity::Client(client),
            (None, [None, None]) => ConfigEntity::Ip(self.name().map(Into::into)),
        })
    }
}

pub fn quota_entity(entity: &ConfigEntity) -> QuotaEntity {
    match entity.clone() {
        ConfigEntity::User(user) => [(QuotaKind::User, user)].into(),
        ConfigEntity::Client(client) => [(QuotaKind::Client, client)].into(),
        ConfigEntity::UserClient(user, client) => {
            [(QuotaKind::User, user), (QuotaKind::Client, client)].into()
        }
        ConfigEntity::Ip(address) => [(QuotaKind::Ip, address)].into(),
        ConfigEntity::Topic(_) | ConfigEntity::Broker(_) => QuotaEntity::new(),
    }
}
