//! Feeds a `Story` with what one-time watches show, so it works with every ZooKeeper release.

use std::collections::{HashMap, VecDeque};

use zooka_types::SessionId;
use zooka_znodes::{Happening, Interest, Reply, Request, SessionEvent, Story, ZkError};

use crate::{Error, Event, Events, Zk};

pub struct Storyteller {
    zk: Zk,
    events: Events,
    session: Option<SessionId>,
    story: Story,
    /// By tag.
    asked: HashMap<u64, Request>,
    last_tag: u64,
    told: VecDeque<Happening>,
}

impl Storyteller {
    /// Returns once it knows the cluster as it is.
    pub async fn start(zk: &Zk) -> Result<Storyteller, Error> {
        let (zk, events) = zk.subscribe();
        let mut teller = Storyteller {
            zk,
            events,
            session: None,
            story: Story::default(),
            asked: HashMap::new(),
            last_tag: 0,
            told: VecDeque::new(),
        };
        while teller.session.is_none() || !teller.asked.is_empty() {
            teller.step().await?;
            teller.told.retain(|happening| matches!(happening, Happening::Unreadable(_)));
        }
        teller.told.push_front(teller.story.summary());
        Ok(teller)
    }

    /// Changes to one znode within a round trip come as one. It may be cancelled.
    pub async fn next(&mut self) -> Result<Happening, Error> {
        loop {
            match self.told.pop_front() {
                Some(happening) => return Ok(happening),
                None => self.step().await?,
            }
        }
    }

    async fn step(&mut self) -> Result<(), Error> {
        let closed = || Error::Failed { path: "/".to_owned(), error: ZkError::SessionExpired };
        match self.events.recv().await.ok_or_else(closed)? {
            Event::Session(SessionEvent::Connected { session, .. }) => {
                let old = self.session.replace(session);
                self.told.extend(old.map(|_| Happening::ZooKeeperBack));
                if old != Some(session) {
                    self.story.paths().into_iter().for_each(|path| self.read(path));
                }
            }
            Event::Session(SessionEvent::Disconnected) => {
                self.told.push_back(Happening::ZooKeeperLost);
            }
            Event::Session(SessionEvent::Expired) => {}
            Event::Watch(event) => self.read(event.path),
            Event::Reply(tag, outcome) => {
                let Some(request) = self.asked.remove(&tag) else { return Ok(()) };
                let (Request::Get { path, .. }
                | Request::Children { path, .. }
                | Request::Exists { path, .. }) = request.clone()
                else {
                    return Ok(());
                };
                match outcome.map_err(|failure| failure.error) {
                    Ok(Reply::Data(node)) => self.story.saw_data(&path, Some(&node)),
                    Ok(Reply::Children(names)) => self.story.saw_children(&path, names),
                    Ok(Reply::Exists(Some(_))) => self.read(path),
                    // A new session reads everything again.
                    Ok(_) | Err(ZkError::SessionExpired) => {}
                    Err(ZkError::NoNode) => {
                        self.story.saw_data(&path, None);
                        if matches!(Story::interest(&path), Interest::Children)
                            || self.story.awaits(&path)
                        {
                            self.ask(Request::Exists { path, watch: true });
                        }
                    }
                    Err(ZkError::ConnectionLoss) => self.ask(request),
                    Err(error) => return Err(Error::Failed { path, error }),
                }
                self.told.extend(self.story.take_happenings());
                self.story.take_new_paths().into_iter().for_each(|path| self.read(path));
            }
        }
        Ok(())
    }

    fn read(&mut self, path: String) {
        self.ask(match Story::interest(&path) {
            Interest::Children => Request::Children { path, watch: true },
            Interest::Data => Request::Get { path, watch: true },
        });
    }

    fn ask(&mut self, request: Request) {
        let Some(session) = self.session else { return };
        self.last_tag += 1;
        self.asked.insert(self.last_tag, request.clone());
        self.zk.submit(session, self.last_tag, request);
    }
}
