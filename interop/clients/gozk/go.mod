module zooka/gozk

go 1.26.0

require github.com/go-zookeeper/zk v1.0.4
