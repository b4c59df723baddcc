dapple_layer(cm PREFIX cm USES base)
add_subdirectory(socket)
