dapple_layer(device_udp PREFIX device/udp USES device)
