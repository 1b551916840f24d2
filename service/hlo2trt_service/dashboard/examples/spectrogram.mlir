module @jit_spot_keyword attributes {jax.uses_shape_polymorphism = true, mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<?x1024xf32>) -> (tensor<?x12xf32> {jax.result_info = "result"}) {
    %c = stablehlo.constant dense<1> : tensor<i32>
    %0 = stablehlo.get_dimension_size %arg0, dim = 0 : (tensor<?x1024xf32>) -> tensor<i32>
    %1 = stablehlo.compare GE, %0, %c, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.custom_call @shape_assertion(%1, %0) {api_version = 2 : i32, error_message = "Input shapes do not match the polymorphic shapes specification. Expected value >= 1 for dimension variable 'batch'. Using the following polymorphic shapes specifications: args[0].shape = (batch, 1024). Obtained dimension variables: 'batch' = {0} from specification 'batch' for dimension args[0].shape[0] (= {0}), . Please see https://docs.jax.dev/en/latest/export/shape_poly.html#shape-assertion-errors for more details.", has_side_effect = true} : (tensor<i1>, tensor<i32>) -> ()
    %2 = call @_wrapped_jax_export_main(%0, %arg0) : (tensor<i32>, tensor<?x1024xf32>) -> tensor<?x12xf32>
    return %2 : tensor<?x12xf32>
  }
  func.func private @_wrapped_jax_export_main(%arg0: tensor<i32> {jax.global_constant = "batch"}, %arg1: tensor<?x1024xf32>) -> (tensor<?x12xf32> {jax.result_info = "result"}) {
    %c = stablehlo.constant dense<12> : tensor<1xi32>
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %cst_0 = stablehlo.constant dense<1.600000e+01> : tensor<f32>
    %cst_1 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %cst_2 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %cst_3 = stablehlo.constant dense<0.797884583> : tensor<f32>
    %cst_4 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
    %cst_5 = stablehlo.constant dense<6.400000e+01> : tensor<f32>
    %c_6 = stablehlo.constant dense<1> : tensor<1xi32>
    %cst_7 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %c_8 = stablehlo.constant dense<64> : tensor<1xi32>
    %c_9 = stablehlo.constant dense<16> : tensor<1xi32>
    %cst_10 = stablehlo.constant dense<[0.000000e+00, 0.0024846124, 0.00991375651, 0.0222135969, 0.0392618924, 0.0608892142, 0.0868806094, 0.116977781, 0.150881588, 0.188255101, 0.228726864, 0.271894664, 0.317329496, 0.364579767, 0.413175911, 0.462634951, 0.512465358, 0.562171876, 0.611260473, 0.659243345, 0.705643535, 7.500000e-01, 0.791871845, 0.830842912, 0.866525948, 0.898566246, 0.926645457, 0.950484454, 0.969846308, 0.984538614, 0.994415402, 0.999378442, 0.999378442, 0.994415402, 0.984538614, 0.969846308, 0.950484454, 0.926645457, 0.898566246, 0.866525948, 0.830842912, 0.791871845, 7.500000e-01, 0.705643535, 0.659243345, 0.611260473, 0.562171876, 0.512465358, 0.462634951, 0.413175911, 0.364579767, 0.317329496, 0.271894664, 0.228726864, 0.188255101, 0.150881588, 0.116977781, 0.0868806094, 0.0608892142, 0.0392618924, 0.0222135969, 0.00991375651, 0.0024846124, 0.000000e+00]> : tensor<64xf32>
    %cst_11 = stablehlo.constant dense<"0xFE4BB33C2B63BCBC5851E43D9A97953CD8F8BEBDA2E9803DF971683E89D2283EAEE3FABD809161BE4834DEBD0EBBEB3B8B39CFBED7001CBD2B175EBEDC8702BECA08C2BD6C8761BD36C0923D71D5393ECE4BB7BC6494733E3526EDBD6BA27A3D6E0C213ED110863C698804BE7A4D24BE2F2FA3BD05011D3D53F833BE952515BDD80FE3BC43D1C03D830E193D7A637D3DDD18E9BDB3D5B8BC7ABF0B3E2E1B853E756F60BEC1EE863EE4E86F3EE8450B3E0D903C3D7AD55FBD3BF3813EA4B6AE3E6093A03EAC6C6A3EF4D17E3DB46357BEDE414BBA620AEA3D55A865BE89DD8C3D4C40993D9C25F83D581353BE7EE7EBBD0F989BBD0E8650BEA5069B3E33CCB0BD07906A3D315E38BDA3218D3E945C6B3E15CCE13DD764C4BE2864143CDEBDF33D31F6323E6A4ADCBD4C64A23EC65F6BBE90D7EBBD86AD263E79E80B3C0178B23E196B063D9DBDE1BD069B86BDB98042BEE8C063BEA8BFE03D2931CF3D23C3663E3D8306BEDE8B963EEEE94CBDD0528C3EFE4A9ABD9D1A03BE3C1A323DBADC373E559BE53C5BBFD0BD6F146FBE27D479BE4536B33DFC6B303E964AEABCEF823FBEE59F1B3EBF3C64BE7637FEBD5466DD3DD08CC8BEBABE893D835CCFBD72D69B3C4EE857BCAE1C103DDF7AF73D002F07BE424C7D3E236E013E6766163EB8A44F3E57640C3E3176163E8399573C8F547EBE8D94C0BC942B09BE909C7DBE5548383DB4B1CABD7E9137BEB3EB39BE26633F3DB3BD7F3D3FBC6B3E53BE1EBBB4B6393E21F6793EFC054D3E72D0D2BE08055B3E1528723D4414973DC058843D0875883DD8BF633DC2E97FBD0E7DA9BE35519BBC07450FBE8B8B403E9BE54DBD3F146E3C6B7217BEE40AB6BDC09203BB5F6384BE2765563D834397BC715C53BEC7BFD5BEA4E8B63D1A2F54BD30F4BCBD2B6228BD00E6A13E69090EBCB90B773C1B8A84BEDAD2923E1C8C233EE12F3E3E83F7073C1666233E243F843DD29BDA3DAC08D9BC455D83BE2366373E6875ACBE84142BBD3DD411BD44E539BECD95DA3DE9D60EBD96BF9BBD4E54B93DDBE7A9BDE697773E61987A3DDE1AA9BDB949ADBE3E1D69BECCBB413EC75310BCDADF49BD9775923EAAA364BE21CBD0BD947BA8BD2509D13DC08EECBDB3B0DABD39108FBEB402023EE4B20F3E65D5A9BD13EEE83CDB6B66BEE434A8BD9BA0753EDA8EC13CE3EACD3E4B520CBEB8E0CE3D65660BBD66B8C93D1B8AA4BAC512C8BD50A81ABE6EA2083F4E985CBC8EBDB3BEB83BE7BD89BAF13D2F42B2BDCE81723EDBAE323EDB3DD9BCA659A8BD801C33BEBA8BF9BD464C83BEB7B0563E8EC68D3EDEE95FBE3AA452BE9E9F9DBEF5CF2BBE306E0ABF169E4BBEAD2E673EDF7876BD9855183EA852AEBDA1EC9C3EFC0B0E3D233088BDE97DE33E085B67BD97B059BE5FF70F3D9D85DDBB07143E3E4D4924BEFB710F3ED301183EB309EEBD0DCBE83C0C1614BE9D13D13E9508FBBDAB86A1BDD4FD3DBEC8CA76BD531286BAD7DC083E2EA5D9BD007604BD3F7F7CBE307D13BE749EF53E7B9B393E0C4B0BBE00666EBE2DE72DBEFD7477BBEC17C63BB7AF04BEC95665BEFC8B7D3EE607A13DA28985BD19561DBD90C8BCBD72D702BF5AF0A43C98D43EBEE8BB32BEB842E4BD6D89023E51A750BE29AB7FBE451DE43D6E78063E6BEF2ABE4080C83DBCF04FBDF6D3563DECC560BED177143ED07C563EA71FE33DEB0DC73D731B28BFB3D5393D032591BB82B1D1BCDACEE0BDE2E71D3CA6EC923D37163CBD202EA5BDDD355B3EAC0945BE7FA1373E7324FC3C365F0FBE74C34EBD73FE23BEFFAAF03DC70F783D0581C6BDFC7944BE5721573DC6A82A3EEE55A2BCB425953DCE0E86BD9EB6403CEFB04FBD96A8513D099086BE39A9E53D6AF223BD0AB27F3D0DA672BDB36C643DB4303FBE2DF9533E47D597BE044039BEFD08283D3E61823E694F463DA3C330BDBA077EBE6E6208BD93C362BB35AD963E65CBDD3DDD4888BE6CA4B43E4CD38CBDC0C41CBE9872833E67E80DBCABFB82BDCEFF1B3D299B163E5211313E2E2375BEC41EB23E87C8283E7A3087BD3EEE11BE58BB2CBE6FF1AF3C6406E7BDCF5708BE4F9C103EE8F8813D44AB8CBD39E2023E27BE733E9A1943BE8914D7BD0D07283EB627003E2CA4213D3F354F3ED1FA41BE0ED583BEB0751ABED8C0AE3C28E80DBEDBB2ADBD95CC2DBE9930DDBDDF1B33BE7901833D98B10D3EC748ABBDFCC813BD0025CFBD9D65BD3DE5FE7D3C69158E3E214643BE743C813DB0499E3D3B8080BD4F09D03D593680BE1BD8BC3E123A6FBEF2F5233EA7D847BEB9264D3E1B2D89BD06EBE13C1F24183C4136443E3B4565BDAE3A04BF147C07BEAEFD023D23089DBD8E39093ED6FC343EA8BAD2BCCDC484BE2EBC763E6D0F413E735455BD33E8BB3E83C178BDA7B24ABE4B48DEBC3B21403E331B27BE88E8AD3E8DCF1FBE8C212A3E5A1BC23D32B1DBBC689C403E78AC85BEA2FE713EEAA135BC5862C1BD5E8B053ECFEE3C3E6538093E1836B23E38A5403ECACA643EAB77C0BD59E8973CA2B5C83DE2684ABB9512573D3BE9973DBB7D163E15E690BC216A79BDDFA613BECAF41EBEF3FE503E101071BCF5460C3E244367BE9DBEACBE9D013BBE81644C3E05643E3E38C06C3DC3FD0EBEC587BABC4F4F54BD3FF975BD435CDFBE1CEE18BE448D07BDE327873E093AE53C50B7793E615C8CBD2B2C34BDFBC52DBFB12EA53DAF0BC33D2C339D3E2789ADBD9B44863C4C87FBBDA0AC51BE1A3BFEBDD7FD75BD439D713E90D8C93942EB0CBEF552CA3C18221B3D8E15F1BDA7C94B3EE74DA8BE154318BD781AED3D3E956EBE7CCA803D1F77663E23BDA13DE2A396BE06CE01BE36AA5B3E39B8543DD1F2E0BAFA4A9D3DED87003E6093FCBDCA0F4FBD1ACDCB3C4BEDC1BDCD4EBEBC515A673EEC842CBE19B8AB3E7380A73E0BB798BEC41AC9BCBE58743D25A107BE081A04BE5B4829BD38C3033ED14BB6BD23CFA23E04C24E3D"> : tensor<33x16xf32>
    %cst_12 = stablehlo.constant dense<"0x69F0B03D9155523E0C2FA93DDBCDA6BE67C5673E358BE43DC47509BE28C4143E3CA9BA3D8998963DC3D5E83B62F50B3E41883CBEDED126BD58D8F6BDFC4D193EA6B3223CE4BC95BD272B48BEB4AE83BDC866053BD31B8DBDE2A3A53E58DC803EB0832DBF30CBF1BE75F732BD5729D8BD3BC55A3DA4895E3DAC8A073FB2568EBE7255C1BDC5BC023F548E253E85BE293EEC9503BE21F4D2BEE17B2B3DC742DF3CDF199DBEF1E72EBEA38B93BC3EDB71BEC441C9BC9B8CC33CE0C2113C559C01BEE0FF173E8423643E3B46A43D897751BE904D3B3E605E00BEAC10613E543089BE861A6A3E1D5CA4BB01D79FBE6EB7A0BD5A9A5D3C4EAB8B3DAE707BBE66BE8DBEE35F4C3DCEF9EEBD6228713DDF6F423E770BD3BE293F823D3BC19C3E705598BD8B914FBE0D93403EBEC3813D9858653E1DC0B0BD39ACBDBE534DE1BC9643E4BD9F7B463EB047463DABBFD0BE1BFB98BE0040623E15052E3EFDE623BEC67789B93822E43DB1D2EF3D6951603E1652833D5C35C2BCBC8784BD9522873EFF0D10BFA9FB0DBD1E2B073CD671B6BE8C66AA3D5ABA26BE2FC95C3E369B00BDA04D2B3E11039C3E590FC43D432F60BE31D5C1BEE46EE03E29EDE3BCCB4530BE21B8133D550144BDFF255A3E47F80A3CEF45613BB2EE36BE3B6BF03DBF5584BEBB772A3E6210C33EE928C3BEB3D61DBFC4EB1D3EC210233F4E1E80BECC16A0BEABC6163E883957BEE38A01BE743CB2BD4A31083ECB83CFBDA9468E3D22C534BD5E3C58BE44C0A3BD644D73BEAA7BD53AD9DA8FBEF6E38BBEBA7DBA3EB2D759BC5FC85CBC0DF4023E927AD7BD2D056ABD18ADD93DCF98903DD66394BEF155553EBF2617BE982D87BE898566BE8FF5C7BD604BD03EF67796BEEFEA233D1DD208BF8D61CDB9FC49663EDF5772BD671D21BE3D116D3D253D333E76E5293E067AFC3EFF2F563D30A817BEB00001BD1E7A94BCB5B1DE3CE3FCF5BB2124323D6ADED5BE9062543E1D2213BE102A96BEA943233E239EA83E306EFC3DF206253DFDA56EBEC2C7373FA158613E68D491BE5A9647BE2D22B23C6E01C7BE73AD2C3D6D0BEBBD6FF69C3E"> : tensor<16x12xf32>
    %0 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %1 = stablehlo.concatenate %0, %c_9, %c_8, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %2 = stablehlo.dynamic_reshape %arg1, %1 : (tensor<?x1024xf32>, tensor<3xi32>) -> tensor<?x16x64xf32>
    %3 = stablehlo.reduce(%2 init: %cst_7) applies stablehlo.add across dimensions = [2] : (tensor<?x16x64xf32>, tensor<f32>) -> tensor<?x16xf32>
    %4 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %5 = stablehlo.concatenate %4, %c_9, %c_6, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %6 = stablehlo.dynamic_broadcast_in_dim %3, %5, dims = [0, 1] : (tensor<?x16xf32>, tensor<3xi32>) -> tensor<?x16x1xf32>
    %7 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %8 = stablehlo.concatenate %7, %c_9, %c_6, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %9 = stablehlo.dynamic_broadcast_in_dim %cst_5, %8, dims = [] : (tensor<f32>, tensor<3xi32>) -> tensor<?x16x1xf32>
    %10 = stablehlo.divide %6, %9 : tensor<?x16x1xf32>
    %11 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %12 = stablehlo.concatenate %11, %c_9, %c_8, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %13 = stablehlo.dynamic_broadcast_in_dim %10, %12, dims = [0, 1, 2] : (tensor<?x16x1xf32>, tensor<3xi32>) -> tensor<?x16x64xf32>
    %14 = stablehlo.subtract %2, %13 : tensor<?x16x64xf32>
    %15 = stablehlo.broadcast_in_dim %cst_10, dims = [2] : (tensor<64xf32>) -> tensor<1x1x64xf32>
    %16 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %17 = stablehlo.concatenate %16, %c_9, %c_8, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %18 = stablehlo.dynamic_broadcast_in_dim %15, %17, dims = [0, 1, 2] : (tensor<1x1x64xf32>, tensor<3xi32>) -> tensor<?x16x64xf32>
    %19 = stablehlo.multiply %14, %18 : tensor<?x16x64xf32>
    %20 = call @fft(%arg0, %19) : (tensor<i32>, tensor<?x16x64xf32>) -> tensor<?x16x33xcomplex<f32>>
    %21 = stablehlo.abs %20 : (tensor<?x16x33xcomplex<f32>>) -> tensor<?x16x33xf32>
    %22 = stablehlo.log_plus_one %21 : tensor<?x16x33xf32>
    %23 = stablehlo.dot_general %22, %cst_11, contracting_dims = [2] x [0] : (tensor<?x16x33xf32>, tensor<33x16xf32>) -> tensor<?x16x16xf32>
    %24 = stablehlo.multiply %23, %23 : tensor<?x16x16xf32>
    %25 = stablehlo.multiply %24, %23 : tensor<?x16x16xf32>
    %26 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %27 = stablehlo.concatenate %26, %c_9, %c_9, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %28 = stablehlo.dynamic_broadcast_in_dim %cst_4, %27, dims = [] : (tensor<f32>, tensor<3xi32>) -> tensor<?x16x16xf32>
    %29 = stablehlo.multiply %28, %25 : tensor<?x16x16xf32>
    %30 = stablehlo.add %23, %29 : tensor<?x16x16xf32>
    %31 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %32 = stablehlo.concatenate %31, %c_9, %c_9, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %33 = stablehlo.dynamic_broadcast_in_dim %cst_3, %32, dims = [] : (tensor<f32>, tensor<3xi32>) -> tensor<?x16x16xf32>
    %34 = stablehlo.multiply %33, %30 : tensor<?x16x16xf32>
    %35 = stablehlo.tanh %34 : tensor<?x16x16xf32>
    %36 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %37 = stablehlo.concatenate %36, %c_9, %c_9, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %38 = stablehlo.dynamic_broadcast_in_dim %cst_2, %37, dims = [] : (tensor<f32>, tensor<3xi32>) -> tensor<?x16x16xf32>
    %39 = stablehlo.add %38, %35 : tensor<?x16x16xf32>
    %40 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %41 = stablehlo.concatenate %40, %c_9, %c_9, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %42 = stablehlo.dynamic_broadcast_in_dim %cst_1, %41, dims = [] : (tensor<f32>, tensor<3xi32>) -> tensor<?x16x16xf32>
    %43 = stablehlo.multiply %42, %39 : tensor<?x16x16xf32>
    %44 = stablehlo.multiply %23, %43 : tensor<?x16x16xf32>
    %45 = stablehlo.multiply %14, %14 : tensor<?x16x64xf32>
    %46 = stablehlo.reduce(%45 init: %cst_7) applies stablehlo.add across dimensions = [2] : (tensor<?x16x64xf32>, tensor<f32>) -> tensor<?x16xf32>
    %47 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %48 = stablehlo.concatenate %47, %c_9, %c_6, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %49 = stablehlo.dynamic_broadcast_in_dim %46, %48, dims = [0, 1] : (tensor<?x16xf32>, tensor<3xi32>) -> tensor<?x16x1xf32>
    %50 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %51 = stablehlo.concatenate %50, %c_9, %c_6, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %52 = stablehlo.dynamic_broadcast_in_dim %cst_5, %51, dims = [] : (tensor<f32>, tensor<3xi32>) -> tensor<?x16x1xf32>
    %53 = stablehlo.divide %49, %52 : tensor<?x16x1xf32>
    %54 = stablehlo.sqrt %53 : tensor<?x16x1xf32>
    %55 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %56 = stablehlo.concatenate %55, %c_9, %c_9, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
    %57 = stablehlo.dynamic_broadcast_in_dim %54, %56, dims = [0, 1, 2] : (tensor<?x16x1xf32>, tensor<3xi32>) -> tensor<?x16x16xf32>
    %58 = stablehlo.multiply %44, %57 : tensor<?x16x16xf32>
    %59 = stablehlo.reduce(%58 init: %cst_7) applies stablehlo.add across dimensions = [1] : (tensor<?x16x16xf32>, tensor<f32>) -> tensor<?x16xf32>
    %60 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %61 = stablehlo.concatenate %60, %c_9, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
    %62 = stablehlo.dynamic_broadcast_in_dim %cst_0, %61, dims = [] : (tensor<f32>, tensor<2xi32>) -> tensor<?x16xf32>
    %63 = stablehlo.divide %59, %62 : tensor<?x16xf32>
    %64 = stablehlo.dot_general %63, %cst_12, contracting_dims = [1] x [0] : (tensor<?x16xf32>, tensor<16x12xf32>) -> tensor<?x12xf32>
    %65 = stablehlo.reduce(%64 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<?x12xf32>, tensor<f32>) -> tensor<?xf32>
    %66 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %67 = stablehlo.dynamic_broadcast_in_dim %cst, %66, dims = [] : (tensor<f32>, tensor<1xi32>) -> tensor<?xf32>
    %68 = stablehlo.maximum %67, %65 : tensor<?xf32>
    %69 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %70 = stablehlo.concatenate %69, %c_6, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
    %71 = stablehlo.dynamic_broadcast_in_dim %68, %70, dims = [0] : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x1xf32>
    %72 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %73 = stablehlo.concatenate %72, %c, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
    %74 = stablehlo.dynamic_broadcast_in_dim %71, %73, dims = [0, 1] : (tensor<?x1xf32>, tensor<2xi32>) -> tensor<?x12xf32>
    %75 = stablehlo.subtract %64, %74 : tensor<?x12xf32>
    %76 = stablehlo.exponential %75 : tensor<?x12xf32>
    %77 = stablehlo.reduce(%76 init: %cst_7) applies stablehlo.add across dimensions = [1] : (tensor<?x12xf32>, tensor<f32>) -> tensor<?xf32>
    %78 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %79 = stablehlo.concatenate %78, %c_6, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
    %80 = stablehlo.dynamic_broadcast_in_dim %77, %79, dims = [0] : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x1xf32>
    %81 = stablehlo.reshape %arg0 : (tensor<i32>) -> tensor<1xi32>
    %82 = stablehlo.concatenate %81, %c, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
    %83 = stablehlo.dynamic_broadcast_in_dim %80, %82, dims = [0, 1] : (tensor<?x1xf32>, tensor<2xi32>) -> tensor<?x12xf32>
    %84 = stablehlo.divide %76, %83 : tensor<?x12xf32>
    return %84 : tensor<?x12xf32>
  }
  func.func private @fft(%arg0: tensor<i32> {jax.global_constant = "batch"}, %arg1: tensor<?x16x64xf32>) -> tensor<?x16x33xcomplex<f32>> {
    %0 = stablehlo.fft %arg1, type = RFFT, length = [64] : (tensor<?x16x64xf32>) -> tensor<?x16x33xcomplex<f32>>
    return %0 : tensor<?x16x33xcomplex<f32>>
  }
}
