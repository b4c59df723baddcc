dapple_layer(core PREFIX core USES device_open)
