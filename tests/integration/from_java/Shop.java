import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;

/** The app that shop.py takes over from. Arguments: application id, bootstrap servers, state directory. */
public class Shop {
    public static void main(String[] arguments) {
        String id = arguments[0];
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, String> orders = builder.stream(id + ".orders");
        KStream<String, String> payments = builder.stream(id + ".payments");
        KTable<String, String> customers = builder.table(id + ".customers", Materialized.as("customers"));
        Produced<String, Long> counts = Produced.valueSerde(Serdes.Long());

        // No name: Java numbers this store and its repartition topic.
        orders.groupBy((customer, product) -> product).count().toStream().to(id + ".per-product", counts);
        orders.groupByKey()
            .reduce((basket, product) -> basket + " " + product, Materialized.as("baskets"))
            .toStream()
            .to(id + ".baskets");
        orders.groupByKey()
            .windowedBy(TimeWindows.ofSizeWithNoGrace(Duration.ofMinutes(1)))
            .count(Materialized.as("per-minute"))
            .toStream((window, count) -> window.key() + "@" + window.window().start())
            .to(id + ".per-minute", counts);
        orders.groupByKey()
            .windowedBy(SessionWindows.ofInactivityGapAndGrace(Duration.ofSeconds(10), Duration.ofSeconds(1)))
            .count(Materialized.as("visits"))
            .toStream((visit, count) -> visit.key() + "@" + visit.window().start() + "-" + visit.window().end())
            .to(id + ".visits", counts);
        orders.join(customers, (product, name) -> product + " for " + name).to(id + ".shipments");
        orders.leftJoin(
                payments,
                (product, payment) -> product + " " + (payment == null ? "unpaid" : payment),
                JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(5), Duration.ofSeconds(1)),
                StreamJoined.as("paid"))
            .to(id + ".paid");

        Properties properties = new Properties();
        properties.put("application.id", id);
        properties.put("bootstrap.servers", arguments[1]);
        properties.put("state.dir", arguments[2]);
        properties.put("processing.guarantee", "exactly_once_v2");
        properties.put("default.key.serde", Serdes.StringSerde.class);
        properties.put("default.value.serde", Serdes.StringSerde.class);
        properties.put("session.timeout.ms", 6000);
        properties.put("heartbeat.interval.ms", 500);
        KafkaStreams streams = new KafkaStreams(builder.build(), properties);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
