import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;

/**
 * Three sessions count in /count under Curator's lock until /stop appears, while each stands in a
 * leader latch and keeps a cache of the count. It ends with an error if a recipe breaks its promise.
 */
public final class Recipes {
    private static final AtomicInteger HOLDERS = new AtomicInteger();
    private static final AtomicInteger TURNS = new AtomicInteger();

    public static void main(String[] arguments) {
        try {
            run(arguments[0]);
            System.exit(0);
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void run(String servers) throws Exception {
        List<LeaderLatch> latches = new ArrayList<>();
        List<CuratorCache> caches = new ArrayList<>();
        List<Callable<Void>> counters = new ArrayList<>();
        for (int number = 0; number < 3; number++) {
            CuratorFramework client =
                    CuratorFrameworkFactory.newClient(servers, 40_000, 30_000, new RetryForever(100));
            client.start();
            latches.add(new LeaderLatch(client, "/latch"));
            latches.get(number).start();
            caches.add(CuratorCache.build(client, "/count"));
            caches.get(number).start();
            counters.add(() -> count(client, latches));
        }
        for (Future<Void> counter : Executors.newCachedThreadPool().invokeAll(counters)) {
            counter.get();
        }
        for (CuratorCache cache : caches) {
            await(() -> cache.get("/count").map(node -> number(node.getData())).orElse(0) == TURNS.get());
        }
        while (!latches.isEmpty()) {
            await(() -> leaders(latches).size() == 1);
            LeaderLatch leader = leaders(latches).get(0);
            leader.close();
            latches.remove(leader);
        }
        System.out.println(TURNS.get());
    }

    private static Void count(CuratorFramework client, List<LeaderLatch> latches) throws Exception {
        InterProcessMutex lock = new InterProcessMutex(client, "/lock");
        while (client.checkExists().forPath("/stop") == null) {
            lock.acquire();
            check(HOLDERS.incrementAndGet() == 1, "two sessions hold the lock");
            int found = number(client.getData().forPath("/count"));
            check(found == TURNS.getAndIncrement(), "the lock's holder read a stale count");
            client.setData().forPath("/count", Integer.toString(found + 1).getBytes());
            check(leaders(latches).size() <= 1, "the latch has two leaders");
            Thread.sleep(20);
            HOLDERS.decrementAndGet();
            lock.release();
        }
        return null;
    }

    private static List<LeaderLatch> leaders(List<LeaderLatch> latches) {
        return latches.stream().filter(LeaderLatch::hasLeadership).toList();
    }

    private static int number(byte[] data) {
        return Integer.parseInt(new String(data));
    }

    private static void await(Callable<Boolean> condition) throws Exception {
        for (int tries = 0; !condition.call(); tries++) {
            check(tries < 3000, "waited a minute in vain");
            Thread.sleep(20);
        }
    }

    private static void check(boolean holds, String failure) {
        if (!holds) {
            new AssertionError(failure).printStackTrace();
            System.exit(1);
        }
    }
}
