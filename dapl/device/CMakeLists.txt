dapple_layer(device PREFIX device USES cm)
add_subdirectory(soft)
add_subdirectory(verbs)
add_subdirectory(open)
