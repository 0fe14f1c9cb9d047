//! One face for the three databases.

use std::path::PathBuf;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row};

use crate::server::Server;
use crate::servers::{self, PASSWORD, Product};

pub enum Database {
    Served(Product, servers::Server),
    Sqlite(PathBuf),
}

impl Database {
    /// Without a product, it is SQLite in the gateway's data folder.
    pub fn start(product: Option<Product>, gateway: &Server) -> Self {
        let Some(product) = product else { return Self::Sqlite(gateway.path("data/plant.db")) };
        let server = servers::Server::start(product);
        server.run(match product {
            Product::Postgres => "GRANT pg_write_all_data TO gateway",
            _ => "GRANT INSERT, UPDATE, DELETE ON plant.* TO gateway@'127.0.0.1'",
        });
        Self::Served(product, server)
    }

    pub fn url(&self) -> String {
        let password = percent_encoding::utf8_percent_encode(PASSWORD, percent_encoding::NON_ALPHANUMERIC);
        match self {
            Self::Served(Product::Postgres, it) => format!("postgres://gateway:{password}@127.0.0.1:{}/plant", it.port),
            Self::Served(_, it) => format!("mysql://gateway:{password}@127.0.0.1:{}/plant?parseTime=true", it.port),
            Self::Sqlite(path) => format!("sqlite://{}", path.display()),
        }
    }

    /// One of three, for PostgreSQL, MariaDB and SQLite.
    pub fn pick<T>(&self, [postgres, mariadb, sqlite]: [T; 3]) -> T {
        match self {
            Self::Served(Product::Postgres, _) => postgres,
            Self::Served(..) => mariadb,
            Self::Sqlite(_) => sqlite,
        }
    }

    /// A line for each row, with `|` between its cells and nothing for null.
    pub fn run(&self, script: &str) -> Vec<String> {
        let path = match self {
            Self::Served(_, server) => {
                return server.run(script).lines().map(|line| line.replace('\t', "|").replace("NULL", "")).collect();
            }
            Self::Sqlite(path) => path,
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut connection =
                SqliteConnectOptions::new().filename(path).create_if_missing(true).connect().await.unwrap();
            let rows = sqlx::raw_sql(AssertSqlSafe(script)).fetch_all(&mut connection).await.unwrap();
            connection.close().await.unwrap();
            let cell =
                |row: &sqlx::sqlite::SqliteRow, at| row.get_unchecked::<Option<String>, usize>(at).unwrap_or_default();
            rows.iter().map(|row| Vec::from_iter((0..row.len()).map(|at| cell(row, at))).join("|")).collect()
        })
    }

    /// SQLite has no server to lose, so it loses the table.
    pub fn go_away(&mut self, table: &str) {
        match self {
            Self::Served(_, server) => server.kill(),
            Self::Sqlite(_) => _ = self.run(&format!("ALTER TABLE {table} RENAME TO away")),
        }
    }

    pub fn come_back(&mut self, table: &str) {
        match self {
            Self::Served(_, server) => server.restart(),
            Self::Sqlite(_) => _ = self.run(&format!("ALTER TABLE away RENAME TO {table}")),
        }
    }
}
