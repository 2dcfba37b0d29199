mod broker;
mod compaction;
mod compaction_crashes;
mod crashes;
mod directory;
mod moves;
mod producers;
mod records;
