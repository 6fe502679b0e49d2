# What roadpulse needs of a GraphHopper server. `roadpulse stack` fills in each dollar name.
graphhopper:
  datareader.file: $map
  graph.location: $graph
  # Without turn_costs, the server ignores turn restrictions.
  profiles: [{name: car, custom_model_files: [car.json], turn_costs: {vehicle_types: [motorcar, motor_vehicle]}}]
  profiles_ch: [{profile: car}]
  # Routes are mapped back to segments by way id and by their unsimplified shape.
  graph.encoded_values: car_access, car_average_speed, road_access, osm_way_id
  import.osm.ignored_highways: footway,construction,cycleway,path,steps,pedestrian,track
  routing.way_point_max_distance: 0
  prepare.min_network_size: 0
server:
  application_connectors: [{type: http, port: $port, bind_host: $host}]
  admin_connectors: [{type: http, port: $second_port, bind_host: $host}]
  request_log: {appenders: []}
logging:
  level: WARN
