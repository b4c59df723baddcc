dapple_layer(device PREFIX device USES cm status)
add_subdirectory(soft)
add_subdirectory(verbs)
add_subdirectory(open)
