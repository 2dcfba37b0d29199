import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's Java producer behind the command line of tests/test_transactional_clients.py. */
public final class TransactionalClient {
    private TransactionalClient() {}

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("transactional.id", args[1]);
        settings.put("transaction.timeout.ms", 600_000);
        String topic = args[2];
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        for (int place = 3; place < args.length; place++) {
            String[] step = args[place].split("=");
            switch (step[0]) {
                case "begin" -> producer.beginTransaction();
                case "write" -> producer.send(new ProducerRecord<>(topic, step[1])).get();
                case "offset" -> producer.sendOffsetsToTransaction(
                        Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(Long.parseLong(step[1]))),
                        new ConsumerGroupMetadata(args[1]));
                case "commit" -> producer.commitTransaction();
                case "abort" -> producer.abortTransaction();
                case "await" -> {
                    System.out.println("waiting");
                    while (!Files.exists(Path.of(step[1]))) {
                        Thread.sleep(20);
                    }
                }
                default -> throw new IllegalArgumentException(args[place]);
            }
        }
        producer.close();
    }
}
