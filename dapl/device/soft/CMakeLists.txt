dapple_layer(device_soft PREFIX device/soft FOLDERS rc ud shm tcp USES device device_udp)
target_link_libraries(device_soft PRIVATE cm_socket)
