"""Which entries of a broker's log show a fault.

Any error of zooka's does. Kafka's entries are judged by their cause, not by their level: it logs a
lost race with an election or a stop as an error, and an answer that it cannot read as a warning.
"""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.MULTILINE)


# An entry runs to the next one, so it holds its stack trace and that of each cause.
_START = re.compile(
    r"^(?=\[?\d{4}-\d\d-\d\d[ T]|thread .* panicked|error: |Exception in thread )", re.MULTILINE
)
_ZOOKAS = _any_of(r"\A\S+Z +ERROR ", r"\Athread .* panicked", r"\Aerror: ")
_KAFKAS = _any_of(r"\A\[[^]]+\] (WARN|ERROR|FATAL) ", r"\AException in thread ")

# No order of events leads to these.
_INCOMPATIBLE = _any_of(
    # Requests and responses.
    r"\b(Schema|InvalidRequest|InvalidReceive|CorrelationIdMismatch|BufferUnderflow)Exception",
    r"\bUnsupported(Version|ForMessageFormat|CompressionType)Exception",
    r"\b(SaslAuthentication|IllegalSaslState|UnsupportedSaslMechanism|ClusterAuthorization)Exception",
    r"Received (an unexpected )?error .*\b(UNSUPPORTED_|INVALID_REQUEST|CLUSTER_AUTHORIZATION_)",
    r"Received error UNKNOWN_SERVER_ERROR",
    r"Error for partition .*\n.*UnknownServerException",
    r"while sending txn marker|Received an unexpected topic|invalid leader recovery state",
    r"Producer ID block (is not monotonic|includes invalid)",
    # Records and files.
    r"\b(CorruptRecord|InvalidRecord|InvalidOffset|OffsetsOutOfOrder)Exception",
    r"\b(UnexpectedAppendOffset|IndexOffsetOverflow|LogSegmentOffsetOverflow)Exception",
    r"Malformed line|Unrecognized version|Error occurred while reading \S+-checkpoint",
    r"Topic ID in memory: |\bInconsistent(TopicId|BrokerId|ClusterId)Exception",
    # Znodes.
    r"com\.fasterxml\.jackson|\bJsonMappingException|\bConfigException|invalid json",
    # Whatever a decoder throws, since some throw no more than a RuntimeException.
    r"^\tat kafka\.zk\.\S*\.decode",
    r"^\tat org\.apache\.kafka\.common\.(message\.\S+\.read|requests\.\S+\.parse\w*)\(",
    r"^\tat kafka\.coordinator\.\S+\.read\w*(Key|Value)\(",
    # The end of the broker, or of a log directory.
    r"Fatal error during KafkaServer startup|Exiting Kafka|(Halting|Shutdown) broker because",
    r"Stopping serving logs in dir|\b(OutOfMemory|StackOverflow)Error",
)

# Work that Kafka has given up. That is a fault, unless an election or a deletion cut it short,
# or the broker is stopping: its parts then end under each other, and may throw anything.
_ABANDONED = _any_of(
    r"Error loading (offsets|transactions) from|Error while loading log dir",
    r"Unexpected error occurred (while processing data|during truncation)",
    r"Unexpected exception thrown when cleaning log",
    r"[Ee]rror (while )?processing (change notification|notification change)",
    r"Failed to process feature ZK node|this should not happen|\]: Error due to",
)
_OVERTAKEN = _any_of(
    r"\b(Interrupted|Closed(Channel|ByInterrupt)|AsynchronousClose|RejectedExecution)Exception",
    r"\b(NotLeaderOrFollower|UnknownTopicOrPartition|OffsetOutOfRange|NoSuchFile)Exception",
    r"\b(ControllerMoved|SessionExpired|ConnectionLoss|ZooKeeperClient\w*)Exception",
)
_STOPPING = re.compile(r"\[KafkaServer id=\d+\] shutting down")

# A kill can leave these half written, and Kafka rebuilds them. A clean stop cannot.
_TORN = _any_of(
    r"Found a corrupted index file|Failed to load producer snapshot",
    r"Found invalid messages in log segment|Corruption found in segment",
)
_AFTER_A_KILL = "no clean shutdown file was found"


def complaints_in(log: str) -> list[str]:
    """Return the entries that show a fault, from the log of one run of zooka or of Kafka."""
    follows_a_kill = _AFTER_A_KILL in log
    is_stopping = False
    found = []
    for entry in _START.split(log):
        is_stopping = is_stopping or bool(_STOPPING.search(entry))
        if not _KAFKAS.match(entry):
            is_fault = bool(_ZOOKAS.match(entry))
        elif _TORN.search(entry):
            is_fault = not follows_a_kill
        elif _INCOMPATIBLE.search(entry):
            is_fault = True
        else:
            is_excused = is_stopping or _OVERTAKEN.search(entry)
            is_fault = bool(_ABANDONED.search(entry)) and not is_excused
        if is_fault:
            found.append(entry.rstrip())
    return found
