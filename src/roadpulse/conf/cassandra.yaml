# One node on loopback, for `roadpulse stack`. It fills in each dollar name.
cluster_name: roadpulse
num_tokens: 16
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
commitlog_sync: periodic
commitlog_sync_period: 10000ms
listen_address: $host
rpc_address: $host
native_transport_port: $port
storage_port: $second_port
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters: [{seeds: "127.0.0.1:$second_port"}]
auto_snapshot: false
# The node shares its cores with Spark, so it is given time to answer.
write_request_timeout: 20s
read_request_timeout: 20s
range_request_timeout: 60s
native_transport_timeout: 60s
