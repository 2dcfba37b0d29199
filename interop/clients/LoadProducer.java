import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka's Java producer at its default settings, as the load of the cluster benchmark.
 *
 * <p>{@code flood ADDRESS TOPIC BYTES COUNT} writes that many records as fast as it can.
 *
 * <p>{@code sweep ADDRESS TOPIC BYTES MILLISECONDS} writes a record to every partition at that
 * interval, until it is killed. As each sweep is answered in full, it prints when that began and
 * ended, in milliseconds since 1970, and how many of its writes failed.
 */
public final class LoadProducer {
    private final KafkaProducer<byte[], byte[]> producer;
    private final String topic;
    private final byte[] value;

    private LoadProducer(String address, String topic, int bytes) {
        var raw = new ByteArraySerializer();
        this.producer = new KafkaProducer<>(Map.of("bootstrap.servers", address), raw, raw);
        this.topic = topic;
        this.value = new byte[bytes];
        for (int at = 0; at < bytes; at++) {
            value[at] = (byte) at;
        }
    }

    public static void main(String[] args) throws InterruptedException {
        var load = new LoadProducer(args[1], args[2], Integer.parseInt(args[3]));
        int amount = Integer.parseInt(args[4]);
        if (args[0].equals("flood")) {
            load.flood(amount);
            return;
        }
        while (true) {
            long began = System.currentTimeMillis();
            load.sweep(began);
            Thread.sleep(Math.max(0, began + amount - System.currentTimeMillis()));
        }
    }

    private void flood(int count) {
        var acknowledged = new AtomicInteger();
        for (int number = 0; number < count; number++) {
            producer.send(
                    new ProducerRecord<>(topic, value),
                    (stored, error) -> acknowledged.addAndGet(error == null ? 1 : 0));
        }
        producer.close();
        if (acknowledged.get() != count) {
            throw new IllegalStateException(acknowledged + " of " + count + " were acknowledged");
        }
    }

    private void sweep(long began) {
        int partitions = producer.partitionsFor(topic).size();
        var unanswered = new AtomicInteger(partitions);
        var failed = new AtomicInteger();
        for (int partition = 0; partition < partitions; partition++) {
            producer.send(
                    new ProducerRecord<>(topic, partition, null, value),
                    (stored, error) -> {
                        failed.addAndGet(error == null ? 0 : 1);
                        if (unanswered.decrementAndGet() == 0) {
                            System.out.println(began + " " + System.currentTimeMillis() + " " + failed);
                        }
                    });
        }
    }
}
