dapple_layer(status PREFIX status)
