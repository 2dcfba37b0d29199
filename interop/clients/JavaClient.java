import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's Java client behind the command line that tests/test_clients.py describes. */
public final class JavaClient {
    private JavaClient() {}

    public static void main(String[] args) throws ExecutionException, InterruptedException {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[1]);
        String topic = args[2];
        int count = Integer.parseInt(args[3]);
        if (args[0].equals("produce")) {
            for (String mode : List.of(args).subList(4, args.length)) {
                produce(settings, topic, count, mode);
            }
        } else {
            settings.put("group.id", args[4]);
            if (args.length > 5) {
                settings.put("group.instance.id", args[5]);
            }
            consume(settings, topic, count);
        }
    }

    private static void produce(Properties settings, String topic, int count, String mode)
            throws ExecutionException, InterruptedException {
        String[] codecAndAcks = mode.split("/");
        boolean idempotent = codecAndAcks[1].equals("idempotent");
        settings.put("compression.type", codecAndAcks[0]);
        settings.put("acks", idempotent ? "all" : codecAndAcks[1]);
        settings.put("enable.idempotence", idempotent);
        try (var producer =
                new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            List<Future<RecordMetadata>> results = new ArrayList<>();
            for (int number = 0; number < count; number++) {
                String value = mode + " " + number + " " + "x".repeat(500);
                results.add(producer.send(new ProducerRecord<>(topic, "" + number, value)));
            }
            for (var result : results) {
                result.get();
            }
        }
    }

    private static void consume(Properties settings, String topic, int count) {
        if (System.getenv("CONSUMER_PROTOCOL") != null) {
            settings.put("group.protocol", "consumer");
        } else {
            settings.put(
                    "partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
            settings.put("heartbeat.interval.ms", 200);
            settings.put("session.timeout.ms", 300_000);
        }
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", false);
        try (var consumer =
                new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic), new Announcer());
            for (int read = 0; read < count; ) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.printf(
                            "record %d %d %s%n", record.partition(), record.offset(), record.value());
                    read++;
                }
            }
            consumer.commitSync();
        }
    }

    private static final class Announcer implements ConsumerRebalanceListener {
        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            partitions.forEach(each -> System.out.println("assigned " + each.partition()));
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            partitions.forEach(each -> System.out.println("revoked " + each.partition()));
        }
    }
}
