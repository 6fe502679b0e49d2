# One node on loopback with no sign-in, for `roadpulse stack`. It fills in each dollar name.
cluster.name: roadpulse
discovery.type: single-node
network.host: $host
http.port: $port
transport.port: $second_port
# A laptop's disk is often fuller than the limits that suit a server.
cluster.routing.allocation.disk.threshold_enabled: false
